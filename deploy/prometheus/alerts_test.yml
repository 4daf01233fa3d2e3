# promtool test rules alerts_test.yml
# Each test holds series that must fire and series that must stay quiet.
rule_files: [rules.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [ttftproxy-page, ttftproxy-fleet, ttftproxy-replicas, ttftproxy-costs, ttftproxy-senders, ttftproxy-alerts]
tests:
  - name: TTFTAboveTarget takes a target of any value, before a preset
    interval: 1m
    input_series:
      - {series: 'ttftproxy_build_info{job="slow",instance="a",ttft_preset="chat"}', values: 1x30}
      - {series: 'ttftproxy_ttft_target_seconds{job="slow",instance="a"}', values: 0.35x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="slow",instance="a",model="m",le="0.4"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="slow",instance="a",model="m",le="0.5"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="slow",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="slow",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="fine",instance="a",ttft_preset="chat"}', values: 1x30}
      - {series: 'ttftproxy_ttft_target_seconds{job="fine",instance="a"}', values: 5x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="fine",instance="a",model="m",le="2"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="fine",instance="a",model="m",le="4"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="fine",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="fine",instance="a",model="m"}', values: 0+60x30}
    promql_expr_test:
      - {expr: 'count by (job) (ALERTS{alertname="TTFTAboveTarget",alertstate="firing"})', eval_time: 20m, exp_samples: [{labels: '{job="slow"}', value: 1}]}

  - name: TTFTAboveTarget for each preset, above and below its target
    interval: 1m
    input_series:
      - {series: 'ttftproxy_build_info{job="chat-slow",instance="a",ttft_preset="chat"}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="chat-slow",instance="a",model="m",le="2"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="chat-slow",instance="a",model="m",le="4"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="chat-slow",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="chat-slow",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="general-fine",instance="a",ttft_preset=""}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-fine",instance="a",model="m",le="2"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-fine",instance="a",model="m",le="4"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-fine",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="general-fine",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="general-slow",instance="a",ttft_preset="general"}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-slow",instance="a",model="m",le="4"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-slow",instance="a",model="m",le="8"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="general-slow",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="general-slow",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="batch-fine",instance="a",ttft_preset="batch"}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-fine",instance="a",model="m",le="4"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-fine",instance="a",model="m",le="8"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-fine",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="batch-fine",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="batch-slow",instance="a",ttft_preset="batch"}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-slow",instance="a",model="m",le="8"}', values: 0x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-slow",instance="a",model="m",le="16"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="batch-slow",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="batch-slow",instance="a",model="m"}', values: 0+60x30}
      - {series: 'ttftproxy_build_info{job="chat-fine",instance="a",ttft_preset="chat"}', values: 1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="chat-fine",instance="a",model="m",le="2"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="chat-fine",instance="a",model="m",le="+Inf"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="chat-fine",instance="a",model="m"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: TTFTAboveTarget, eval_time: 1m, exp_alerts: []}
      - alertname: TTFTAboveTarget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: chat-slow, model: m, severity: critical}
            exp_annotations:
              summary: "The p95 TTFT of m is above its target."
              runbook_url: docs/operating.md#ttftabovetarget
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z&model=m
          - exp_labels: {job: general-slow, model: m, severity: critical}
            exp_annotations:
              summary: "The p95 TTFT of m is above its target."
              runbook_url: docs/operating.md#ttftabovetarget
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z&model=m
          - exp_labels: {job: batch-slow, model: m, severity: critical}
            exp_annotations:
              summary: "The p95 TTFT of m is above its target."
              runbook_url: docs/operating.md#ttftabovetarget
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z&model=m

  - name: TTFTWorseThanYesterday for 0.770 s to 0.899 s, and to 0.790 s
    interval: 5m
    input_series:
      - {series: 'job_model:ttftproxy_ttft_seconds:p50{job="worse",model="m"}', values: 0.770x290 0.899x40}
      - {series: 'job_model:ttftproxy_ttft_seconds:p50{job="same",model="m"}', values: 0.770x290 0.79x40}
      - {series: 'job_model:ttftproxy_first_tokens:rate5m{job="worse",model="m"}', values: 1x330}
      - {series: 'job_model:ttftproxy_first_tokens:rate5m{job="same",model="m"}', values: 1x330}
    alert_rule_test:
      - {alertname: TTFTWorseThanYesterday, eval_time: 1m, exp_alerts: []}
      - alertname: TTFTWorseThanYesterday
        eval_time: 27h
        exp_alerts:
          - exp_labels: {job: worse, model: m, severity: warning}
            exp_annotations:
              summary: "The median TTFT of m is over 15% above that of a day ago."
              runbook_url: docs/operating.md#ttftworsethanyesterday
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-02T01:30:00Z&until=1970-01-02T03:00:00Z&model=m

  - name: a percentile of no requests is absent, since NaN would spoil an hour's average
    interval: 1m
    input_series:
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="idle",le="1"}', values: 5x10}
      - {series: 'ttftproxy_time_to_first_token_seconds_bucket{job="idle",le="+Inf"}', values: 5x10}
    promql_expr_test:
      - {expr: 'job_model:ttftproxy_ttft_seconds:p50', eval_time: 10m, exp_samples: []}

  - name: TTFTGapGrowing for 20 ms to 200 ms, and to 30 ms
    interval: 1m
    input_series:
      - {series: 'ttftproxy_gap_seconds_sum{job="growing",instance="a",versus="first_step"}', values: 0+2x90 200+20x30}
      - {series: 'ttftproxy_gap_seconds_count{job="growing",instance="a",versus="first_step"}', values: 0+100x121}
      - {series: 'ttftproxy_gap_seconds_sum{job="steady",instance="a",versus="first_step"}', values: 0+2x90 183+3x30}
      - {series: 'ttftproxy_gap_seconds_count{job="steady",instance="a",versus="first_step"}', values: 0+100x121}
    alert_rule_test:
      - {alertname: TTFTGapGrowing, eval_time: 1m, exp_alerts: []}
      - alertname: TTFTGapGrowing
        eval_time: 115m
        exp_alerts:
          - exp_labels: {job: growing, versus: first_step, severity: warning}
            exp_annotations:
              summary: "The gap between TTFT and first_step has more than doubled."
              runbook_url: docs/operating.md#ttftgapgrowing
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T01:35:00Z&until=1970-01-01T01:55:00Z

  - name: EngineQueueing for a standing queue, one that empties, and requests that are only deferred
    interval: 1m
    input_series:
      - {series: 'vllm:num_requests_waiting{job="j",instance="a"}', values: 5x12}
      - {series: 'vllm:num_requests_waiting{job="j",instance="b"}', values: 9 9 0 9 9 0 9 9 0 9 9 9}
      - {series: 'vllm:num_requests_waiting{job="j",instance="c"}', values: 5x12}
      - {series: 'vllm:num_requests_waiting_by_reason{job="j",instance="c",reason="capacity"}', values: 0x12}
      - {series: 'vllm:num_requests_waiting_by_reason{job="j",instance="c",reason="deferred"}', values: 5x12}
      - {series: 'vllm:num_requests_waiting{job="j",instance="d"}', values: 5x12}
      - {series: 'vllm:num_requests_waiting_by_reason{job="j",instance="d",reason="capacity"}', values: 5x12}
    alert_rule_test:
      - {alertname: EngineQueueing, eval_time: 1m, exp_alerts: []}
      - alertname: EngineQueueing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations:
              summary: "The queue of a is never empty."
              runbook_url: docs/operating.md#enginequeueing
              page_url: http://127.0.0.1:8082/?zoom=1&since=1969-12-31T23:51:00Z&until=1970-01-01T00:11:00Z
          - exp_labels: {job: j, instance: d, severity: warning}
            exp_annotations:
              summary: "The queue of d is never empty."
              runbook_url: docs/operating.md#enginequeueing
              page_url: http://127.0.0.1:8082/?zoom=1&since=1969-12-31T23:51:00Z&until=1970-01-01T00:11:00Z

  - name: EngineKVPressure for a full cache under either name, preemption, and half a cache under both names
    interval: 1m
    input_series:
      - {series: 'vllm:kv_cache_usage_perc{job="j",instance="a"}', values: 0.95x30}
      - {series: 'vllm:gpu_cache_usage_perc{job="j",instance="b"}', values: 0.95x30}
      - {series: 'vllm:num_preemptions_total{job="j",instance="c"}', values: 0+10x30}
      - {series: 'vllm:kv_cache_usage_perc{job="j",instance="d"}', values: 0.5x30}
      - {series: 'vllm:gpu_cache_usage_perc{job="j",instance="d"}', values: 0.5x30}
      - {series: 'vllm:num_preemptions_total{job="j",instance="d"}', values: 7x30}
    alert_rule_test:
      - {alertname: EngineKVPressure, eval_time: 1m, exp_alerts: []}
      - alertname: EngineKVPressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations:
              summary: "a is short of KV cache."
              runbook_url: docs/operating.md#enginekvpressure
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z
          - exp_labels: {job: j, instance: b, severity: warning}
            exp_annotations:
              summary: "b is short of KV cache."
              runbook_url: docs/operating.md#enginekvpressure
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z
          - exp_labels: {job: j, instance: c, severity: warning}
            exp_annotations:
              summary: "c is short of KV cache."
              runbook_url: docs/operating.md#enginekvpressure
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z

  - name: InferenceErrors for failures, against aborts and failing probes
    interval: 1m
    input_series:
      - {series: 'ttftproxy_requests_total{job="failing",endpoint="chat",outcome="ok"}', values: 0+90x20}
      - {series: 'ttftproxy_requests_total{job="failing",endpoint="chat",outcome="truncated"}', values: 0+10x20}
      - {series: 'ttftproxy_requests_total{job="fine",endpoint="chat",outcome="ok"}', values: 0+90x20}
      - {series: 'ttftproxy_requests_total{job="fine",endpoint="chat",outcome="client_gone"}', values: 0+30x20}
      - {series: 'ttftproxy_requests_total{job="fine",endpoint="chat",outcome="http_error"}', values: 0+1x20}
      - {series: 'ttftproxy_requests_total{job="fine",endpoint="other",outcome="unreachable"}', values: 0+50x20}
    alert_rule_test:
      - {alertname: InferenceErrors, eval_time: 1m, exp_alerts: []}
      - alertname: InferenceErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: failing, severity: critical}
            exp_annotations:
              summary: "Over 5% of inference requests fail."
              runbook_url: docs/operating.md#inferenceerrors
              page_url: http://127.0.0.1:8082/?zoom=1&since=1969-12-31T23:55:00Z&until=1970-01-01T00:15:00Z

  - name: ReplicaUnlikeTheOthers for one of three is slow
    interval: 1m
    input_series:
      - {series: 'ttftproxy_time_to_first_token_seconds_sum{job="j",instance="a",model="m"}', values: 0+10x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="j",instance="a",model="m"}', values: 0+100x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_sum{job="j",instance="b",model="m"}', values: 0+13x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="j",instance="b",model="m"}', values: 0+100x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_sum{job="j",instance="c",model="m"}', values: 0+50x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="j",instance="c",model="m"}', values: 0+100x30}
      - {series: 'ttftproxy_instance_info{job="j",instance="a",name="vllm-a:8000"}', values: 1x30}
      - {series: 'ttftproxy_instance_info{job="j",instance="c",name="an-earlier-pod:8000"}', values: 1x3 stale}
      - {series: 'ttftproxy_instance_info{job="j",instance="c",name="vllm-c:8000"}', values: _x4 1x26}
    alert_rule_test:
      - {alertname: ReplicaUnlikeTheOthers, eval_time: 1m, exp_alerts: []}
      - alertname: ReplicaUnlikeTheOthers
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: j, instance: c, model: m, severity: warning}
            exp_annotations:
              summary: "c has twice the TTFT of the other replicas."
              runbook_url: docs/operating.md#replicaunliketheothers
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:05:00Z&until=1970-01-01T00:25:00Z&instance=vllm-c%3A8000&model=m

  - name: EngineDown for an engine that went, one failed fetch, a model that loads for 29 minutes, and one that never does
    interval: 1m
    input_series:
      - {series: 'ttftproxy_engine_up{job="j",instance="a"}', values: 1 0x60}
      - {series: 'ttftproxy_engine_up{job="j",instance="b"}', values: 1x6 0 1x60}
      - {series: 'ttftproxy_engine_up{job="j",instance="c"}', values: 0x29 1x30}
      - {series: 'ttftproxy_engine_up{job="j",instance="d"}', values: 0x60}
    alert_rule_test:
      - {alertname: EngineDown, eval_time: 1m, exp_alerts: []}
      - alertname: EngineDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: critical}
            exp_annotations:
              summary: "The proxy at a cannot read vLLM's metrics."
              runbook_url: docs/operating.md#enginedown
              page_url: http://127.0.0.1:8082/?zoom=1&since=1969-12-31T23:47:00Z&until=1970-01-01T00:07:00Z
      - alertname: EngineDown
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: critical}
            exp_annotations:
              summary: "The proxy at a cannot read vLLM's metrics."
              runbook_url: docs/operating.md#enginedown
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:16:00Z&until=1970-01-01T00:36:00Z
          - exp_labels: {job: j, instance: d, severity: critical}
            exp_annotations:
              summary: "The proxy at d cannot read vLLM's metrics."
              runbook_url: docs/operating.md#enginedown
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:16:00Z&until=1970-01-01T00:36:00Z
    promql_expr_test:
      - {expr: 'count by (instance) (ALERTS{alertname="EngineDown",alertstate="firing"})', eval_time: 29m, exp_samples: &gone [{labels: '{instance="a"}', value: 1}]}
      - {expr: 'count by (instance) (ALERTS{alertname="EngineDown",alertstate="firing"})', eval_time: 32m, exp_samples: *gone}

  - name: ProxyDown for a proxy that went, one that is up, and another job
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="a"}', values: 1x3 0x10}
      - {series: 'ttftproxy_build_info{job="j",instance="a"}', values: 1x3}
      - {series: 'ttftproxy_instance_info{job="j",instance="a",name="vllm-a:8000"}', values: 1x3 stale}
      - {series: 'up{job="j",instance="b"}', values: 1x14}
      - {series: 'ttftproxy_build_info{job="j",instance="b"}', values: 1x14}
      - {series: 'up{job="node",instance="n"}', values: 0x14}
    alert_rule_test:
      - {alertname: ProxyDown, eval_time: 1m, exp_alerts: []}
      - alertname: ProxyDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: critical}
            exp_annotations:
              summary: "The proxy at a cannot be scraped."
              runbook_url: docs/operating.md#proxydown
              page_url: http://127.0.0.1:8082/?zoom=1&since=1969-12-31T23:50:00Z&until=1970-01-01T00:10:00Z&instance=vllm-a%3A8000

  - name: ProxyDelayHigh for 5% of events are late, and 0.1%
    interval: 1m
    input_series:
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="a",le="0.01"}', values: 0+950x30}
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="a",le="0.025"}', values: 0+1000x30}
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="a",le="+Inf"}', values: 0+1000x30}
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="b",le="0.01"}', values: 0+999x30}
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="b",le="0.025"}', values: 0+1000x30}
      - {series: 'ttftproxy_delay_seconds_bucket{job="j",instance="b",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - {alertname: ProxyDelayHigh, eval_time: 1m, exp_alerts: []}
      - alertname: ProxyDelayHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations:
              summary: "The proxy at a delays tokens by over 10 ms at p99."
              runbook_url: docs/operating.md#proxydelayhigh
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z

  - name: the senders' rules keep a label and add up the replicas
    interval: 1m
    input_series:
      - {series: 'ttftproxy_delay_caused_seconds_total{job="j",instance="a",model="m",endpoint="chat",team="rag"}', values: 0+30x10}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="j",instance="b",model="m",endpoint="completions",team="rag"}', values: 0+90x10}
      - {series: 'ttftproxy_ttft_cause_seconds_total{job="j",instance="a",model="m",endpoint="chat",team="chat",cause="own_prompt"}', values: 0+15x10}
      - {series: 'ttftproxy_ttft_cause_seconds_total{job="j",instance="b",model="m",endpoint="chat",team="chat",cause="other_prompts"}', values: 0+45x10}
    promql_expr_test:
      - expr: sender:ttftproxy_delay_caused_seconds:rate5m
        eval_time: 10m
        exp_samples:
          - {labels: 'sender:ttftproxy_delay_caused_seconds:rate5m{job="j",model="m",team="rag"}', value: 2}
      - expr: sender_cause:ttftproxy_ttft:share{cause="other_prompts"}
        eval_time: 10m
        exp_samples:
          - {labels: 'sender_cause:ttftproxy_ttft:share{job="j",model="m",team="chat",cause="other_prompts"}', value: 0.75}

  - name: NoisyNeighbour, streaming or not, but not one that delays only itself, or others only a little, or no more than they do
    interval: 1m
    input_series:
      - {series: 'ttftproxy_delay_caused_seconds_total{job="noisy",instance="a",model="m",team="rag"}', values: 0+54x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="noisy",instance="a",model="m",team="rag"}', values: 0+6x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="noisy",instance="a",model="m",team="rag"}', values: 0+6x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="noisy",instance="a",model="m",team="chat"}', values: 0+6x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="noisy",instance="a",model="m",team="chat"}', values: 0+54x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="noisy",instance="a",model="m",team="chat"}', values: 0+120x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="whole",instance="a",model="m",team="batch"}', values: 0+54x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="whole",instance="a",model="m",team="chat"}', values: 0+6x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="whole",instance="a",model="m",team="chat"}', values: 0+60x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="whole",instance="a",model="m",team="chat"}', values: 0+120x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="itself",instance="a",model="m",team="rag"}', values: 0+59x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="itself",instance="a",model="m",team="rag"}', values: 0+59x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="itself",instance="a",model="m",team="rag"}', values: 0+60x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="itself",instance="a",model="m",team="chat"}', values: 0+1x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="itself",instance="a",model="m",team="chat"}', values: 0+1x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="itself",instance="a",model="m",team="chat"}', values: 0+120x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="even",instance="a",model="m",team="rag"}', values: 0+30x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="even",instance="a",model="m",team="rag"}', values: 0+30x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="even",instance="a",model="m",team="rag"}', values: 0+60x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="even",instance="a",model="m",team="chat"}', values: 0+30x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="even",instance="a",model="m",team="chat"}', values: 0+30x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="even",instance="a",model="m",team="chat"}', values: 0+60x30}
      - {series: 'ttftproxy_delay_caused_seconds_total{job="alone",instance="a",model="m",team="rag"}', values: 0+30x30}
      - {series: 'ttftproxy_delay_suffered_seconds_total{job="alone",instance="a",model="m",team="rag"}', values: 0+30x30}
      - {series: 'ttftproxy_time_to_first_token_seconds_count{job="alone",instance="a",model="m",team="rag"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: NoisyNeighbour, eval_time: 5m, exp_alerts: []}
      - alertname: NoisyNeighbour
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: noisy, model: m, team: rag, severity: warning}
            exp_annotations:
              summary: "One sender's prompts cause 90% of the waiting on m. The alert's labels name it."
              runbook_url: docs/operating.md#noisyneighbour
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z&model=m&team=rag
          - exp_labels: {job: whole, model: m, team: batch, severity: warning}
            exp_annotations:
              summary: "One sender's prompts cause 90% of the waiting on m. The alert's labels name it."
              runbook_url: docs/operating.md#noisyneighbour
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:00:00Z&until=1970-01-01T00:20:00Z&model=m&team=batch

  - name: EngineCostRose for the same work, but not for more sequences or longer prompts
    interval: 2m
    input_series:
      - {series: 'ttftproxy_plain_steps_total{job="slower",instance="a"}', values: 0+4000x841}
      - {series: 'ttftproxy_plain_step_seconds_total{job="slower",instance="a"}', values: 0+100x750 75125+125x90}
      - {series: 'ttftproxy_plain_step_sequences_total{job="slower",instance="a"}', values: 0+40000x841}
      - {series: 'ttftproxy_timed_prompts_total{job="slower",instance="a"}', values: 0+200x841}
      - {series: 'ttftproxy_timed_prompt_seconds_total{job="slower",instance="a"}', values: 0+10x750 7513+13x90}
      - {series: 'ttftproxy_timed_prompt_tokens_total{job="slower",instance="a"}', values: 0+100000x841}
      - {series: 'ttftproxy_plain_steps_total{job="busier",instance="a"}', values: 0+4000x841}
      - {series: 'ttftproxy_plain_step_seconds_total{job="busier",instance="a"}', values: 0+100x750 75125+125x90}
      - {series: 'ttftproxy_plain_step_sequences_total{job="busier",instance="a"}', values: 0+40000x750 30080000+80000x90}
      - {series: 'ttftproxy_timed_prompts_total{job="busier",instance="a"}', values: 0+200x841}
      - {series: 'ttftproxy_timed_prompt_seconds_total{job="busier",instance="a"}', values: 0+10x750 7526+26x90}
      - {series: 'ttftproxy_timed_prompt_tokens_total{job="busier",instance="a"}', values: 0+100000x750 75200000+200000x90}
      - {series: 'ttftproxy_plain_steps_total{job="same",instance="a"}', values: 0+4000x841}
      - {series: 'ttftproxy_plain_step_seconds_total{job="same",instance="a"}', values: 0+100x750 75105+105x90}
      - {series: 'ttftproxy_plain_step_sequences_total{job="same",instance="a"}', values: 0+40000x841}
      - {series: 'ttftproxy_timed_prompts_total{job="same",instance="a"}', values: 0+200x841}
      - {series: 'ttftproxy_timed_prompt_seconds_total{job="same",instance="a"}', values: 0+10x841}
      - {series: 'ttftproxy_timed_prompt_tokens_total{job="same",instance="a"}', values: 0+100000x841}
    alert_rule_test:
      - {alertname: EngineCostRose, eval_time: 25h, exp_alerts: []}
      - alertname: EngineCostRose
        eval_time: 27h
        exp_alerts:
          - exp_labels: {job: slower, work: decode, severity: warning}
            exp_annotations:
              summary: "The same decode work takes the engine over 15% longer than a day ago."
              runbook_url: docs/operating.md#enginecostrose
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-02T01:30:00Z&until=1970-01-02T03:00:00Z
          - exp_labels: {job: slower, work: prefill, severity: warning}
            exp_annotations:
              summary: "The same prefill work takes the engine over 15% longer than a day ago."
              runbook_url: docs/operating.md#enginecostrose
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-02T01:30:00Z&until=1970-01-02T03:00:00Z

  - name: CacheHitRateFell for a sender whose prompts change, and not for one that never hit, or a small one
    interval: 1m
    input_series:
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="support",outcome="cached"}', values: 0+90000x60 5400000x40}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="support",outcome="changed"}', values: 0x60 90000+90000x40}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="support",outcome="new"}', values: 0+10000x100}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="rag",outcome="cached"}', values: 0x100}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="rag",outcome="new"}', values: 0+100000x100}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="small",outcome="cached"}', values: 0+900x60 54000x40}
      - {series: 'ttftproxy_prompt_reuse_tokens_total{job="j",instance="a",model="m",endpoint="chat",team="small",outcome="new"}', values: 0+1000x100}
    alert_rule_test:
      - {alertname: CacheHitRateFell, eval_time: 60m, exp_alerts: []}
      - alertname: CacheHitRateFell
        eval_time: 75m
        exp_alerts:
          - exp_labels: {job: j, model: m, team: support, severity: warning}
            exp_annotations:
              summary: "One sender's prefix cache hit rate on m is over 25 points lower than usual. The alert's labels name it."
              runbook_url: docs/operating.md#cachehitratefell
              page_url: http://127.0.0.1:8082/?zoom=1&since=1970-01-01T00:55:00Z&until=1970-01-01T01:15:00Z&model=m&team=support
