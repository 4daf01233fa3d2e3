# Every setting of ttftproxy, with its default. Use it with: ttftproxy --config config.yaml
# A key can also be set in the environment: upstream.idle_timeout is TTFTPROXY_UPSTREAM_IDLE_TIMEOUT.

# Where clients connect.
listen: 127.0.0.1:8080
# How long open requests may run on after SIGTERM.
drain_timeout: 1m
# Names this proxy in its records. Empty means the host's name and the listening port.
instance: ""
# Labels to take from request headers, such as {team: X-Team}. They reach records, metrics and every filter.
labels: {}
# Prompts, and a header that carries a credential, become hashes with this key. Empty means a new key at each start.
label_key: ""

tls:
  # PEM files. With both set, clients connect with https. They are read again when they change.
  cert_file: ""
  key_file: ""

upstream:
  # vLLM, or another engine: http://, https://, unix:///path or host:port. A trailing /v1 is ignored.
  url: http://127.0.0.1:8000
  # PEM certificates to trust for https, in place of the system's.
  ca_file: ""
  # The Host header to send: client, upstream, or auto (upstream for https, else client).
  host_header: auto
  connect_timeout: 10s
  # The longest silence from vLLM. A whole stream has no limit.
  idle_timeout: 10m
  # How long an idle connection is used again. Keep it below the upstream's own limit, which is 5s for vLLM;
  # a Keep-Alive header that names less is honoured. 0 is a new connection for each request.
  keep_alive: 4s

client:
  # The longest that a request's headers may take.
  header_timeout: 1m
  # The longest that a client may neither send nor read, in a request or between two.
  idle_timeout: 10m

timing:
  # How long a stream's headers wait for its first token, so that they can carry TTFT. 0 is never.
  hold_headers: 10s
  # How long a first chunk without text, such as chat's role chunk, may wait with them.
  hold_preamble: 5ms

prompts:
  # Hash each prompt as it passes, to know what the prefix cache has of it. Without that, a cached prompt is taken for work.
  read: true

engine:
  # auto asks the upstream. Otherwise vllm, llama.cpp, sglang, tensorrt-llm or other.
  kind: auto
  # The engine's metrics. Empty means its usual path on upstream.url.
  metrics_url: ""
  bearer_token: ""
  # They are fetched at each scrape, and this often. 0 is only at scrapes.
  poll_interval: 2s
  timeout: 3s
  # Whether /metrics repeats vLLM's own series. Turn it off if vLLM is scraped as well.
  include_series: true

metrics:
  # Whether the main listener serves /metrics too. The admin listener always does.
  on_main_listener: true
  # Required for that, if set. Without it any client may ask, so the series are added up over the labels, and the
  # engine's own are left out if it takes a credential to read them.
  bearer_token: ""
  # The classic buckets of each model's histograms: fine (85), coarse (12) or none. Native buckets are always there.
  buckets: fine
  # The p95 TTFT above which the alert TTFTAboveTarget fires, such as 500ms. 0 leaves that to the label ttft_preset.
  ttft_target: 0s

spans:
  # The longest that a record waits for vLLM's span, while spans are arriving. 0 ignores spans.
  wait: 15s
  # Make records wait from the start, before any span has come. Set it when vLLM sends them here.
  expected: false

otlp:
  # The collector that gets a span for each request, and vLLM's spans: http://, https:// or grpc://.
  # What is empty or auto here, the standard OTEL_ variables may set.
  endpoint: ""
  # grpc, http/protobuf or http/json. auto is gRPC for grpc:// and for port 4317, and else http/protobuf.
  protocol: auto
  # Sent with each batch, such as {Authorization: Bearer abc}.
  headers: {}
  # Send only the requests that failed, or whose TTFT is at least this long. 0 is all.
  slower_than: 0

cors:
  # Origins whose pages may read the timing headers, the lookup and the proxy's errors, such as [https://app.example.com].
  origins: []

admin:
  # The live page, the API, spans and pprof. Empty turns them off.
  listen: 127.0.0.1:8081
  # Required to listen beyond loopback.
  bearer_token: ""
  # How many finished requests are kept in memory, for lookups and the API.
  keep_requests: 10000

record:
  # A JSON Lines file to append records to. "-" is standard output.
  path: ""
  # At this size the file becomes path.1, and older ones move up. max_files of those are kept.
  max_size: 256MiB
  max_files: 4

store:
  # A ClickHouse that also gets every line: clickhouse://USER@HOST:PORT/DATABASE. For TLS add ?secure=true, or ?ca_file=PATH.
  url: ""
  password: ""
  # Each day's lines are dropped once all are older than this, whichever proxy wrote them. 0 is never.
  keep: 720h
  # How long lines wait for others. A batch of 1,000 goes at once.
  interval: 5s

limits:
  # The peak resident size. 0 means 400MB, or three quarters of the container's limit if that is less.
  memory: 0
  # Past these three a request is refused, with 431, 413 and 503.
  header_size: 64KiB
  request_size: 1GiB
  connections: 16384
  # A larger event is relayed, but only its start is read.
  event_size: 16MiB
  # A larger batch of spans is refused.
  span_batch_size: 4MiB
  # A larger reply from vLLM's /metrics counts as a failed fetch.
  engine_metrics_size: 16MiB
  # Values of the model label. Later names become "other", unless vLLM's metrics list them.
  models: 32
  # Values of each of the labels, in metrics. Later ones become "other".
  label_values: 32

log:
  # debug, info, warn or error.
  level: info
  # console or json.
  format: console
