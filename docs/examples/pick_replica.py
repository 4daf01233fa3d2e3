"""Chooses the replica that should get a request, by asking each one's proxy.

Usage: pick_replica.py ADMIN_URL... < REQUESTS

It reads a request's JSON body from each line, and prints a replica for it. It exits 1 if none can take one.
A router written in Python would keep one Router, and call pick.
"""

import argparse
import http.client
import json
import math
import os
import random
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

# A replica is passed over if it would take twice as long as the fastest, and this much more.
PATIENCE_MS = 200
# Caches that differ by fewer tokens are as good as each other.
TIE_TOKENS = 64
# Load is counted over about this many of the latest requests for each replica.
REMEMBERED = 20


class Offer(NamedTuple):
    admin_url: str
    ttft_ms: float | None  # a fresh replica cannot tell yet
    cached_tokens: int


def predict(admin_url: str, body: bytes) -> Any:
    request = urllib.request.Request(f"{admin_url}/api/predict", body)
    if token := os.environ.get("TTFTPROXY_ADMIN_BEARER_TOKEN"):
        request.add_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(request, timeout=1) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as refusal:
        raise ValueError(f"{refusal.code}: {refusal.read(300).decode(errors='replace').strip()}") from None


def ask(admin_url: str, body: bytes) -> Offer | None:
    """Returns None, and says why, if the replica cannot take the request."""
    try:
        prediction = predict(admin_url, body)
        if prediction.get("engine_up") is False:
            raise ValueError("its engine is down")
        if prediction["failing"]:
            raise ValueError("its latest requests failed")
        return Offer(admin_url, prediction.get("ttft_ms", {}).get("p50"), prediction.get("cached_tokens", 0))
    except (OSError, ValueError, KeyError, http.client.HTTPException) as reason:
        print(f"{admin_url}: {reason}", file=sys.stderr)
        return None


def continues_a_conversation(body: bytes) -> bool:
    request = json.loads(body)
    turns = request.get("messages") or request.get("input")
    kinds = [turn.get("role") or turn.get("type") for turn in turns or [] if isinstance(turn, dict)]
    return "assistant" in kinds or "function_call" in kinds


class Router:
    """Chooses among the replicas of one model. Threads may share it."""

    def __init__(self, admin_urls: list[str]) -> None:
        self.load = {url.rstrip("/"): 0.0 for url in admin_urls}
        self.pool = ThreadPoolExecutor(4 * len(admin_urls))
        self.lock = threading.Lock()

    def pick(self, body: bytes) -> Offer | None:
        offers = [offer for offer in self.pool.map(lambda url: ask(url, body), self.load) if offer]
        if not offers:
            return None
        # The lowest prediction leaves out that a miss also holds up others, and fills a second cache.
        fastest = min((o.ttft_ms for o in offers if o.ttft_ms is not None), default=math.inf)
        offers = [o for o in offers if o.ttft_ms is None or o.ttft_ms <= 2 * fastest + PATIENCE_MS]
        # A new conversation does not follow its system prompt, or all would end up on one replica.
        if continues_a_conversation(body):
            most = max(o.cached_tokens for o in offers)
            offers = [o for o in offers if o.cached_tokens >= most - TIE_TOKENS]
        # A request counts from now, before any proxy has seen it, so those that come together are spread.
        with self.lock:
            best = min(offers, key=lambda o: (self.load[o.admin_url], random.random()))
            for url in self.load:
                self.load[url] *= 1 - 1 / (REMEMBERED * len(self.load))
            self.load[best.admin_url] += 1
        return best


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a replica for each body on standard input.")
    parser.add_argument("admin_urls", nargs="+")
    router = Router(parser.parse_args().admin_urls)
    for body in filter(bytes.strip, sys.stdin.buffer):
        best = router.pick(body)
        if best is None:
            sys.exit("no replica can take the request")
        expected = "no prediction yet" if best.ttft_ms is None else f"about {best.ttft_ms:.0f} ms"
        print(f"{best.admin_url} ({expected}, {best.cached_tokens} tokens cached)", flush=True)


if __name__ == "__main__":
    main()
