# Recording rules. A job is a fleet, and an instance is one replica. All are over five minutes.
# ">= 0" drops the NaN that a percentile of no requests is.
groups:
  - name: ttftproxy-page
    rules:
      # Set this to the address of the fleet's page, as a browser reaches it. Every alert and the dashboard link to it.
      - record: ttftproxy:page
        expr: vector(1)
        labels: {url: "http://127.0.0.1:8082"}
      # What each target is called in its records, and so on the page. One that is down keeps its name for an hour.
      - record: instance:ttftproxy_name:last
        expr: max by (job, instance, name) (ttftproxy_instance_info or on (job, instance) last_over_time(ttftproxy_instance_info[1h]))

  - name: ttftproxy-fleet
    rules:
      - record: job_model:ttftproxy_ttft_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_ttft_seconds:p95
        expr: histogram_quantile(0.95, sum by (job, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_ttft_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_itl_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, model, le) (rate(ttftproxy_inter_token_latency_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_itl_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, model, le) (rate(ttftproxy_inter_token_latency_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_tpot_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, model, le) (rate(ttftproxy_time_per_output_token_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_tpot_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, model, le) (rate(ttftproxy_time_per_output_token_seconds_bucket[5m]))) >= 0
      - record: job_model:ttftproxy_first_tokens:rate5m
        expr: sum by (job, model) (rate(ttftproxy_time_to_first_token_seconds_count[5m]))
      - record: job_model:ttftproxy_ttft_seconds:mean
        expr: |
          sum by (job, model) (rate(ttftproxy_time_to_first_token_seconds_sum[5m]))
          / (job_model:ttftproxy_first_tokens:rate5m > 0)
      - record: job_versus:ttftproxy_gap_seconds:mean
        expr: |
          sum by (job, versus) (rate(ttftproxy_gap_seconds_sum[5m]))
          / (sum by (job, versus) (rate(ttftproxy_gap_seconds_count[5m])) > 0)
      - record: job_phase:ttftproxy_ttft:share
        expr: |
          sum by (job, phase) (rate(ttftproxy_ttft_phase_seconds_sum[5m]))
          / on (job) group_left () (sum by (job) (rate(ttftproxy_ttft_phase_seconds_sum[5m])) > 0)
      - record: job:ttftproxy_join:coverage
        expr: |
          sum by (job) (rate(ttftproxy_gap_seconds_count{versus="engine_ttft"}[5m]))
          / (sum by (job) (rate(ttftproxy_first_chunks_total[5m])) > 0)
      # The target is the proxies' metrics.ttft_target, the highest if they differ. Without it, a target label ttft_preset of chat or batch chooses one.
      - record: job:ttftproxy_ttft_target_seconds:preset
        expr: |
          max by (job) (ttftproxy_ttft_target_seconds)
          or 2 * max by (job) (ttftproxy_build_info{ttft_preset="chat"})
          or 8 * max by (job) (ttftproxy_build_info{ttft_preset="batch"})
          or 4 * max by (job) (ttftproxy_build_info)

  - name: ttftproxy-replicas
    rules:
      - record: instance_model:ttftproxy_ttft_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, instance, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_ttft_seconds:p95
        expr: histogram_quantile(0.95, sum by (job, instance, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_ttft_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, instance, model, le) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_itl_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, instance, model, le) (rate(ttftproxy_inter_token_latency_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_itl_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, instance, model, le) (rate(ttftproxy_inter_token_latency_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_tpot_seconds:p50
        expr: histogram_quantile(0.50, sum by (job, instance, model, le) (rate(ttftproxy_time_per_output_token_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_tpot_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, instance, model, le) (rate(ttftproxy_time_per_output_token_seconds_bucket[5m]))) >= 0
      - record: instance_model:ttftproxy_first_tokens:rate5m
        expr: sum by (job, instance, model) (rate(ttftproxy_time_to_first_token_seconds_count[5m]))
      - record: instance_model:ttftproxy_ttft_seconds:mean
        expr: |
          sum by (job, instance, model) (rate(ttftproxy_time_to_first_token_seconds_sum[5m]))
          / (instance_model:ttftproxy_first_tokens:rate5m > 0)
      - record: instance_versus:ttftproxy_gap_seconds:mean
        expr: |
          sum by (job, instance, versus) (rate(ttftproxy_gap_seconds_sum[5m]))
          / (sum by (job, instance, versus) (rate(ttftproxy_gap_seconds_count[5m])) > 0)
      - record: instance_phase:ttftproxy_ttft:share
        expr: |
          sum by (job, instance, phase) (rate(ttftproxy_ttft_phase_seconds_sum[5m]))
          / on (job, instance) group_left () (sum by (job, instance) (rate(ttftproxy_ttft_phase_seconds_sum[5m])) > 0)
      - record: instance:ttftproxy_join:coverage
        expr: |
          sum by (job, instance) (rate(ttftproxy_gap_seconds_count{versus="engine_ttft"}[5m]))
          / (sum by (job, instance) (rate(ttftproxy_first_chunks_total[5m])) > 0)

  # What the engine's work costs, and beside each cost the size of the work that it was for.
  - name: ttftproxy-costs
    rules:
      - record: job:ttftproxy_plain_step_seconds:mean
        expr: sum by (job) (rate(ttftproxy_plain_step_seconds_total[5m])) / (sum by (job) (rate(ttftproxy_plain_steps_total[5m])) > 0)
      - record: instance:ttftproxy_plain_step_seconds:mean
        expr: sum by (job, instance) (rate(ttftproxy_plain_step_seconds_total[5m])) / (sum by (job, instance) (rate(ttftproxy_plain_steps_total[5m])) > 0)
      - record: job:ttftproxy_plain_step_sequences:mean
        expr: sum by (job) (rate(ttftproxy_plain_step_sequences_total[5m])) / (sum by (job) (rate(ttftproxy_plain_steps_total[5m])) > 0)
      - record: instance:ttftproxy_plain_step_sequences:mean
        expr: sum by (job, instance) (rate(ttftproxy_plain_step_sequences_total[5m])) / (sum by (job, instance) (rate(ttftproxy_plain_steps_total[5m])) > 0)
      - record: job:ttftproxy_prompt_token_seconds:mean
        expr: sum by (job) (rate(ttftproxy_timed_prompt_seconds_total[5m])) / (sum by (job) (rate(ttftproxy_timed_prompt_tokens_total[5m])) > 0)
      - record: instance:ttftproxy_prompt_token_seconds:mean
        expr: sum by (job, instance) (rate(ttftproxy_timed_prompt_seconds_total[5m])) / (sum by (job, instance) (rate(ttftproxy_timed_prompt_tokens_total[5m])) > 0)
      - record: job:ttftproxy_prompt_tokens:mean
        expr: sum by (job) (rate(ttftproxy_timed_prompt_tokens_total[5m])) / (sum by (job) (rate(ttftproxy_timed_prompts_total[5m])) > 0)
      - record: instance:ttftproxy_prompt_tokens:mean
        expr: sum by (job, instance) (rate(ttftproxy_timed_prompt_tokens_total[5m])) / (sum by (job, instance) (rate(ttftproxy_timed_prompts_total[5m])) > 0)

  # These keep the labels of --label, whatever their names, and the model. "without" lists what tells
  # replicas apart; add any other target label that does.
  - name: ttftproxy-senders
    rules:
      - record: sender:ttftproxy_ttft_seconds:p50
        expr: histogram_quantile(0.50, sum without (instance, pod, endpoint) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: sender:ttftproxy_ttft_seconds:p99
        expr: histogram_quantile(0.99, sum without (instance, pod, endpoint) (rate(ttftproxy_time_to_first_token_seconds_bucket[5m]))) >= 0
      - record: sender:ttftproxy_first_tokens:rate5m
        expr: sum without (instance, pod, endpoint) (rate(ttftproxy_time_to_first_token_seconds_count[5m]))
      - record: sender:ttftproxy_delay_caused_seconds:rate5m
        expr: sum without (instance, pod, endpoint) (rate(ttftproxy_delay_caused_seconds_total[5m]))
      - record: sender:ttftproxy_delay_suffered_seconds:rate5m
        expr: sum without (instance, pod, endpoint) (rate(ttftproxy_delay_suffered_seconds_total[5m]))
      - record: sender:ttftproxy_prompt_tokens:rate5m
        expr: sum without (instance, pod, endpoint, outcome) (rate(ttftproxy_prompt_reuse_tokens_total[5m]))
      - record: sender:ttftproxy_cached_tokens:rate5m
        expr: sum without (instance, pod, endpoint, outcome) (rate(ttftproxy_prompt_reuse_tokens_total{outcome="cached"}[5m]))
      - record: sender:ttftproxy_cache_hits:share
        expr: sender:ttftproxy_cached_tokens:rate5m / (sender:ttftproxy_prompt_tokens:rate5m > 0)
      - record: sender_cause:ttftproxy_ttft:share
        expr: |
          sum without (instance, pod, endpoint) (rate(ttftproxy_ttft_cause_seconds_total[5m]))
          / ignoring (cause) group_left () (sum without (instance, pod, endpoint, cause) (rate(ttftproxy_ttft_cause_seconds_total[5m])) > 0)
