"""Calls the proxy with openai-python, and writes what each call got to a JSON file.

Usage: clients.py PROXY_URL FILE
"""

import json
import sys
from pathlib import Path

import openai

TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]
THINK = "SAY[[<think>a b</think>c naïve 東京]]"
CALL = 'SAY[[<think>a</think><tool_call>\n{"name": "now", "arguments": {"tz": "UTC"}}\n</tool_call>]]'


def chat(prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return "chat.completions", {"messages": messages, **options}


CASES = {
    "chat": (*chat("hello", max_tokens=8), " The"),
    "reasoning": (*chat(THINK), '"reasoning_content":"a'),
    "tool call": (*chat(CALL, tools=TOOLS), '"name":"now"'),
    "n=2": (*chat(THINK, n=2), '"index":1'),
    "completions": ("completions", {"prompt": THINK, "max_tokens": 30}, "ï"),
    "responses": ("responses", {"input": THINK}, "output_text"),
    "unknown model": (*chat("hello", model="nope"), "404"),
    "bad request": (*chat("hello", max_tokens=10**9), "400"),
}
REFUSED = {"unknown model": 404, "bad request": 400}


def call(base_url, resource, options):
    """Returns the HTTP response, read to its end, and the objects that the client made of it."""
    api = openai.OpenAI(base_url=base_url + "/v1", api_key="none", max_retries=0)
    for name in resource.split("."):
        api = getattr(api, name)
    try:
        raw = api.with_raw_response.create(**{"model": "lab", **options})
    except openai.APIStatusError as error:
        return error.response, []
    raw.http_response.read()
    events = raw.parse() if options["stream"] else [raw.parse()]
    return raw.http_response, [event.to_json(warnings=False) for event in events]


def main(proxy, file):
    calls = []
    for name, (resource, options, expected) in CASES.items():
        for stream in (False, True):
            response, parsed = call(proxy, resource, {**options, "stream": stream})
            status, body = response.status_code, response.content.decode()
            assert status == REFUSED.get(name, 200), f"{name}: {status} {body}"
            # What vLLM's parsers make of a stream depends on how its chunks were merged.
            assert stream or expected in body, f"{name}: no {expected} in {body}"
            assert len(response.headers["x-timing-id"]) == 32, name
            assert "forward;dur=" in response.headers["server-timing"], name
            calls.append({"name": name, "stream": stream, "status": status, "body": body, "parsed": parsed})
    Path(file).write_text(json.dumps(calls))


if __name__ == "__main__":
    main(*sys.argv[1:])
