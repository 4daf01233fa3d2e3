"""Runs vllm bench serve, and has --save-detailed also save start_times, as vLLM does from 2026 on."""

import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from vllm.benchmarks import serve
from vllm.entrypoints.cli.main import main

Call = Callable[..., Awaitable[Any]]
start_times: list[float] = []


def timed(send: Call) -> Call:
    async def send_timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        output = await send(*args, **kwargs)
        output.start_time = start
        return output

    return send_timed


def noting_starts(calculate: Callable[..., Any]) -> Callable[..., Any]:
    def calculate_and_note(**kwargs: Any) -> Any:
        start_times[:] = [output.start_time for output in kwargs["outputs"]]
        return calculate(**kwargs)

    return calculate_and_note


def with_starts(benchmark: Call) -> Call:
    async def benchmark_with_starts(**kwargs: Any) -> Any:
        return {**await benchmark(**kwargs), "start_times": start_times}

    return benchmark_with_starts


if "--save-detailed" in sys.argv:
    for backend, send in serve.ASYNC_REQUEST_FUNCS.items():
        serve.ASYNC_REQUEST_FUNCS[backend] = timed(send)
    serve.calculate_metrics = noting_starts(serve.calculate_metrics)
    serve.benchmark = with_starts(serve.benchmark)
main()
