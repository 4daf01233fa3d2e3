"""Prints the replica that should get the next request.

Usage: pick_replica.py MODEL ADMIN_URL...
"""

import json
import os
import sys
import urllib.request


def expected_wait_ms(admin_url: str, model: str) -> float:
    request = urllib.request.Request(f"{admin_url}/api/summary?window=30s")
    if token := os.environ.get("TTFTPROXY_ADMIN_BEARER_TOKEN"):
        request.add_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=1) as reply:
            summary = json.load(reply)["models"][model]
    except (OSError, KeyError):
        return float("inf")
    if not summary["engine"]["up"]:
        return float("inf")
    # Finished waits lag behind a queue that is growing, so look at those still waiting too.
    return float(max(summary.get("ttft_ms", {}).get("p90", 0), summary["waiting"].get("longest_ms", 0)))


if __name__ == "__main__":
    wait, best = min((expected_wait_ms(url, sys.argv[1]), url) for url in sys.argv[2:])
    print(f"{best} (about {wait:.0f} ms)")
