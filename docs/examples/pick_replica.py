"""Prints the replica that should get the next request, or exits 1 if none can take it.

Usage: pick_replica.py MODEL ADMIN_URL... [--prompt-tokens N]
"""

import argparse
import http.client
import json
import math
import os
import sys
import urllib.request
from typing import Any


def get(url: str) -> Any:
    request = urllib.request.Request(url)
    if token := os.environ.get("TTFTPROXY_ADMIN_BEARER_TOKEN"):
        request.add_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=1) as reply:
        return json.load(reply)


def expected_ttft_ms(admin_url: str, model: str, prompt_tokens: int) -> float:
    """Returns 0 for a fresh replica, which cannot tell yet. Raises if it cannot take the request."""
    prediction = get(f"{admin_url}/api/predict?prompt_tokens={prompt_tokens}")
    if prediction.get("engine_up") is False:
        raise ValueError("its engine is down")
    if prediction["failing"]:
        raise ValueError("its latest requests failed")
    # A router would ask this once in a while, and not for each request.
    if model not in get(f"{admin_url}/api/summary")["models"]:
        raise ValueError(f"it does not serve {model}")
    if "ttft_ms" in prediction:
        return float(prediction["ttft_ms"]["p50"])
    return math.inf if prediction["pending_prompts"] else 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the replica that should get the next request.")
    parser.add_argument("model")
    parser.add_argument("admin_urls", nargs="+")
    parser.add_argument("--prompt-tokens", type=int, default=200)
    args = parser.parse_args()

    usable = []
    for url in args.admin_urls:
        try:
            usable.append((expected_ttft_ms(url.rstrip("/"), args.model, args.prompt_tokens), url))
        except (OSError, ValueError, KeyError, http.client.HTTPException) as reason:
            print(f"{url}: {reason}", file=sys.stderr)
    if not usable:
        sys.exit("no replica can take the request")
    ms, best = min(usable)
    print(f"{best} (about {ms:.0f} ms)" if 0 < ms < math.inf else f"{best} (no prediction yet)")


if __name__ == "__main__":
    main()
