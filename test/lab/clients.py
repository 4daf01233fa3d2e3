"""Calls the lab directly and through the proxy with openai-python, and compares the bodies.

Usage: clients.py DIRECT_URL PROXY_URL
"""

import json
import re
import sys

import openai

TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]
THINK = "SAY[[<think>a b</think>c naïve 東京]]"
CALL = 'SAY[[<think>a</think><tool_call>\n{"name": "now", "arguments": {"tz": "UTC"}}\n</tool_call>]]'
VARYING = re.compile(r'"(id|item_id|created|created_at)":\s*("[^"]*"|[\d.]+)')


def chat(prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return "chat.completions", {"messages": messages, **options}


CASES = {
    "chat": (*chat("hello", max_tokens=8), " The"),
    "reasoning": (*chat(THINK), "reasoning_content"),
    "tool call": (*chat(CALL, tools=TOOLS), '"name": "now"'),
    "n=2": (*chat(THINK, n=2), '"index": 1'),
    "completions": ("completions", {"prompt": THINK, "max_tokens": 30}, "ï"),
    "responses": ("responses", {"input": THINK}, "output_text"),
    "unknown model": (*chat("hello", model="nope"), "404"),
    "bad request": (*chat("hello", max_tokens=10**9), "400"),
}


def call(base_url, resource, options):
    """Returns the headers, and all that the client made of the reply."""
    api = openai.OpenAI(base_url=base_url + "/v1", api_key="none", max_retries=0)
    for name in resource.split("."):
        api = getattr(api, name)
    try:
        raw = api.with_raw_response.create(**{"model": "lab", **options})
    except openai.APIStatusError as error:
        return error.response.headers, f"{error.status_code} {error.response.text}"
    events = raw.parse() if options["stream"] else [raw.parse()]
    lines = [json.dumps(event.to_dict(warnings=False), ensure_ascii=False) for event in events]
    if options.get("n"):  # choices interleave in any order
        lines.sort(key=lambda line: re.findall(r'"index": \d', line))
    return raw.headers, VARYING.sub(r'"\1": _', "\n".join(lines))


def main(direct, proxy):
    for name, (resource, options, expected) in CASES.items():
        for stream in (False, True):
            request = {**options, "stream": stream}
            # Calls can differ on their own: the first fills the cache, and vLLM merges chunks when late.
            for _try in range(5):
                _, want = call(direct, resource, request)
                headers, got = call(proxy, resource, request)
                if got == want:
                    break
            assert got == want, f"{name}, stream={stream}:\n{got}\n!=\n{want}"
            assert re.search(expected, got), f"{name}: no {expected} in {got}"
            assert len(headers["x-timing-id"]) == 32, name
            assert "forward;dur=" in headers["server-timing"], name
            print("same:", name, "streamed" if stream else "whole")


if __name__ == "__main__":
    main(*sys.argv[1:])
