# Without a GPU: docker compose -f compose.yaml -f demo.yaml up --build
# The proxy then runs its simulated engine, with a little traffic, in place of vLLM.
services:
  vllm:
    profiles: [gpu]
  ttftproxy:
    command: [demo]
    environment:
      TTFTPROXY_SPANS_EXPECTED: "false"
