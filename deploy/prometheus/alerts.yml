# Alerts. They need rules.yml. Put the address at which you serve the docs before each runbook_url.
# page_url opens the fleet's page, whose address is in rules.yml, on the time that the alert is about and with its labels
# as filters. If your targets have further labels, add them to the list of those that it leaves out.
groups:
  - name: ttftproxy-alerts
    rules:
      - alert: TTFTAboveTarget
        expr: |
          job_model:ttftproxy_ttft_seconds:p95 > on (job) group_left () job:ttftproxy_ttft_target_seconds:preset
          and job_model:ttftproxy_first_tokens:rate5m > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The p95 TTFT of {{ $labels.model }} is above its target."
          runbook_url: docs/operating.md#ttftabovetarget
          page_url: &last20Minutes >-
            {{ range query "ttftproxy:page" }}{{ .Labels.url }}/?zoom=1{{ end }}
            {{- range query "time() - 20 * 60" }}&since={{ (toTime .Value).Format "2006-01-02T15:04:05Z" }}{{ end }}
            {{- range query "time()" }}&until={{ (toTime .Value).Format "2006-01-02T15:04:05Z" }}{{ end }}
            {{- range printf "instance:ttftproxy_name:last{job=%q,instance=%q}" $labels.job $labels.instance | query }}&instance={{ urlquery .Labels.name }}{{ end }}
            {{- range $name, $value := $labels }}
            {{- if not (or (match "^(__name__|job|instance|namespace|container|ttft_preset|versus)$" $name) (eq $value "other" "unknown")) }}
            {{- printf "&%s=%s" $name (urlquery $value) }}{{ end }}{{ end }}
      - alert: TTFTWorseThanYesterday
        expr: |
          avg_over_time(job_model:ttftproxy_ttft_seconds:p50[1h])
          > 1.15 * avg_over_time(job_model:ttftproxy_ttft_seconds:p50[1h] offset 1d) + 0.005
          and job_model:ttftproxy_first_tokens:rate5m > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The median TTFT of {{ $labels.model }} is over 15% above that of a day ago."
          runbook_url: docs/operating.md#ttftworsethanyesterday
          page_url: &last90Minutes >-
            {{ range query "ttftproxy:page" }}{{ .Labels.url }}/?zoom=1{{ end }}
            {{- range query "time() - 90 * 60" }}&since={{ (toTime .Value).Format "2006-01-02T15:04:05Z" }}{{ end }}
            {{- range query "time()" }}&until={{ (toTime .Value).Format "2006-01-02T15:04:05Z" }}{{ end }}
            {{- if and $labels.model (not (eq $labels.model "other" "unknown")) }}&model={{ urlquery $labels.model }}{{ end }}
      - alert: TTFTGapGrowing
        expr: |
          job_versus:ttftproxy_gap_seconds:mean
          > 2 * avg_over_time(job_versus:ttftproxy_gap_seconds:mean[1h] offset 30m) + 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gap between TTFT and {{ $labels.versus }} has more than doubled."
          runbook_url: docs/operating.md#ttftgapgrowing
          page_url: *last20Minutes
      # The others' wait is everyone's less the sender's own, over their streams. A sender that does not stream has neither.
      - alert: NoisyNeighbour
        expr: |
          sender:ttftproxy_delay_caused_seconds:rate5m
          / on (job, model) group_left () sum by (job, model) (sender:ttftproxy_delay_caused_seconds:rate5m) > 0.7
          and (
            sum by (job, model) (sender:ttftproxy_delay_suffered_seconds:rate5m)
            - on (job, model) group_right () (sender:ttftproxy_delay_suffered_seconds:rate5m or 0 * sender:ttftproxy_delay_caused_seconds:rate5m)
          ) / (
            sum by (job, model) (sender:ttftproxy_first_tokens:rate5m)
            - on (job, model) group_right () (sender:ttftproxy_first_tokens:rate5m or 0 * sender:ttftproxy_delay_caused_seconds:rate5m) > 0.05
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sender's prompts cause {{ $value | humanizePercentage }} of the waiting on {{ $labels.model }}. The alert's labels name it."
          runbook_url: docs/operating.md#noisyneighbour
          page_url: *last20Minutes
      # The six hours before the last quarter of one are what is usual. Fewer than 100 tokens a second cost next to nothing.
      - alert: CacheHitRateFell
        expr: |
          sum_over_time(sender:ttftproxy_cached_tokens:rate5m[6h] offset 15m) / sum_over_time(sender:ttftproxy_prompt_tokens:rate5m[6h] offset 15m)
          - sender:ttftproxy_cache_hits:share > 0.25
          and sender:ttftproxy_prompt_tokens:rate5m > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sender's prefix cache hit rate on {{ $labels.model }} is over 25 points lower than usual. The alert's labels name it."
          runbook_url: docs/operating.md#cachehitratefell
          page_url: *last20Minutes
      # More sequences make a step longer, and other prompt lengths change a token's cost, so the work must be alike.
      - alert: EngineCostRose
        expr: |
          label_replace(
            avg_over_time(job:ttftproxy_plain_step_seconds:mean[1h]) / avg_over_time(job:ttftproxy_plain_step_seconds:mean[1h] offset 1d) - 1 > 0.15
            and avg_over_time(job:ttftproxy_plain_step_sequences:mean[1h]) < 1.1 * avg_over_time(job:ttftproxy_plain_step_sequences:mean[1h] offset 1d),
            "work", "decode", "", "")
          or label_replace(
            avg_over_time(job:ttftproxy_prompt_token_seconds:mean[1h]) / avg_over_time(job:ttftproxy_prompt_token_seconds:mean[1h] offset 1d) - 1 > 0.15
            and abs(avg_over_time(job:ttftproxy_prompt_tokens:mean[1h]) / avg_over_time(job:ttftproxy_prompt_tokens:mean[1h] offset 1d) - 1) < 0.25,
            "work", "prefill", "", "")
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The same {{ $labels.work }} work takes the engine over 15% longer than a day ago."
          runbook_url: docs/operating.md#enginecostrose
          page_url: *last90Minutes
      # Requests that wait for a KV transfer or an adapter are no queue. Older vLLM does not tell them apart.
      - alert: EngineQueueing
        expr: |
          (
            sum by (job, instance) (min_over_time(vllm:num_requests_waiting_by_reason{reason="capacity"}[5m]))
            or sum by (job, instance) (min_over_time(vllm:num_requests_waiting[5m]))
              unless sum by (job, instance) (vllm:num_requests_waiting_by_reason)
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.instance }} is never empty."
          runbook_url: docs/operating.md#enginequeueing
          page_url: *last20Minutes
      - alert: EngineKVPressure
        expr: |
          max by (job, instance) (avg_over_time(vllm:kv_cache_usage_perc[5m]) or avg_over_time(vllm:gpu_cache_usage_perc[5m])) > 0.9
          or sum by (job, instance) (rate(vllm:num_preemptions_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of KV cache."
          runbook_url: docs/operating.md#enginekvpressure
          page_url: *last20Minutes
      - alert: InferenceErrors
        expr: |
          sum by (job) (rate(ttftproxy_requests_total{endpoint!="other", outcome!~"ok|client_gone|unread"}[5m]))
          / sum by (job) (rate(ttftproxy_requests_total{endpoint!="other"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of inference requests fail."
          runbook_url: docs/operating.md#inferenceerrors
          page_url: *last20Minutes
      - alert: ReplicaUnlikeTheOthers
        expr: |
          instance_model:ttftproxy_ttft_seconds:mean
          > on (job, model) group_left () (2 * quantile by (job, model) (0.25, instance_model:ttftproxy_ttft_seconds:mean) + 0.05)
          and instance_model:ttftproxy_first_tokens:rate5m > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has twice the TTFT of the other replicas."
          runbook_url: docs/operating.md#replicaunliketheothers
          page_url: *last20Minutes
      # A model may load for 30 minutes, as in the manifest's startupProbe. Until then, only an engine that was up is down.
      - alert: EngineDown
        expr: |
          max by (job, instance) (ttftproxy_engine_up) == 0
          and on (job, instance) (max_over_time(ttftproxy_engine_up[30m]) == 1 or ttftproxy_engine_up offset 30m)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} cannot read vLLM's metrics."
          runbook_url: docs/operating.md#enginedown
          page_url: *last20Minutes
      - alert: ProxyDown
        expr: |
          max by (job, instance) (up == 0 and on (job, instance) max_over_time(ttftproxy_build_info[7d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} cannot be scraped."
          runbook_url: docs/operating.md#proxydown
          page_url: *last20Minutes
      - alert: ProxyDelayHigh
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (rate(ttftproxy_delay_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The proxy at {{ $labels.instance }} delays tokens by over 10 ms at p99."
          runbook_url: docs/operating.md#proxydelayhigh
          page_url: *last20Minutes
