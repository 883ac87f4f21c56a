"""The rows of `benchmarks.gpu.autotune` that check the decorator where timing is hard or unsafe."""

import json
import os
import subprocess
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import tilewright
from benchmarks.gpu.autotune import Row

_RANKS, _SIZES = 8, (3000, 3_000_000)
_CONFIGS = [triton.Config({"BLOCK": b}, num_warps=w) for b in (128, 512, 4096) for w in (2, 8)]


@triton.jit
def add_to(total: tl.tensor, x: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(total + at, at < n) + tl.load(x + at, at < n), at < n)


@triton.jit
def skips_a_tail(total: tl.tensor, x: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    add_to(total, x, n - n % BLOCK if BLOCK == 4096 else n, BLOCK)


def _new_kernel(function: Any = add_to, **options: Any) -> Any:
    return tilewright.autotune(_CONFIGS, ["n"], **options)(function)


def _add(kernel: Any, total: Any, x: Any) -> Any:
    n = len(x)
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](total, x, n)
    return total


def _check(add: Callable[[Any, Any], Any], n: int) -> None:
    total, x = torch.randn(n, device="cuda"), torch.randn(n, device="cuda")
    expected = total + x
    assert torch.equal(add(total, x), expected)


def _check_kernel(kernel: Any, n: int) -> str:
    _check(lambda total, x: _add(kernel, total, x), n)
    return str(kernel.best_config)


def _run_as_program(*prefix: str) -> subprocess.Popen[str]:
    command = [*prefix, sys.executable, "-m", "benchmarks.gpu.autotune_conditions"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def in_place(_: Path) -> None:
    """An in-place kernel with no `restore_value` adds once"""
    _check_kernel(kernel := _new_kernel(), 100_000)
    assert len(kernel.configs_timings) == len(_CONFIGS)


def wrong_config(_: Path) -> None:
    """A config that skips its last block is not picked"""
    _check_kernel(kernel := _new_kernel(skips_a_tail), 5000)
    failed = [c for c, times in kernel.configs_timings.items() if times[0] == float("inf")]
    assert [config.kwargs["BLOCK"] for config in failed] == [4096, 4096]


def graph_capture(_: Path) -> None:
    """A first launch during CUDA graph capture times nothing, and the graph replays"""
    kernel, graph = _new_kernel(), torch.cuda.CUDAGraph()
    total, x = torch.zeros(7777, device="cuda"), torch.ones(7777, device="cuda")
    with torch.cuda.graph(graph):
        _add(kernel, total, x)
    assert not hasattr(kernel, "bench_time")
    graph.replay()
    graph.replay()
    assert torch.equal(_add(kernel, total, x), 3 * x) and kernel.bench_time


def threads(_: Path) -> None:
    """Eight threads tune one kernel, on streams of their own"""
    kernel = _new_kernel()

    def work(thread: int) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            for n in (50_000, 1000 + thread, 200_000):
                _check_kernel(kernel, n)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def ranks(folder: Path) -> None:
    """Eight processes that share a cache time each size once, and pick alike"""
    picks = [process.communicate()[0] for process in [_run_as_program() for _ in range(_RANKS)]]
    assert len(set(picks)) == 1 and picks[0], picks
    lines = (line for path in folder.rglob("*.jsonl") for line in path.read_text().splitlines())
    counts = Counter(json.loads(line)["problem"] for line in lines)
    assert list(counts.values()) == [len(_CONFIGS)] * len(_SIZES), counts


def compiled(folder: Path) -> None:
    """Under `torch.compile` the policy's pick runs, with static and dynamic sizes"""
    from torch._inductor.utils import run_and_get_code

    policy = folder / "policy.json"
    _run_as_program(sys.executable, "-m", "tilewright", "tune", "--out", str(policy), "--").wait()
    os.environ["TILEWRIGHT_CACHE"] = str(folder / "empty")
    kernel, select = _new_kernel(policy=policy), tilewright.load_policy(policy).select
    for dynamic, n in [(False, _SIZES[0]), (True, _SIZES[0]), (True, _SIZES[1])]:
        add = torch.compile(lambda t, x: _add(kernel, t, x), fullgraph=True, dynamic=dynamic)
        [code] = run_and_get_code(_check, add, n)[1]
        pick = select(n=n)
        assert code.count("'num_warps'") == 1 and f"'num_warps': {pick['num_warps']}" in code, code
        assert f"'BLOCK': {pick['BLOCK']}" in code, code


def rows(folder: Path) -> Iterator[Row]:
    for check in (graph_capture, in_place, wrong_config, threads, compiled, ranks):
        os.environ["TILEWRIGHT_CACHE"] = str(own_folder := folder / check.__name__)
        try:
            check(own_folder)
        except Exception:
            traceback.print_exc()
            yield str(check.__doc__), "", "FAILS"
        else:
            yield str(check.__doc__), "", "holds"


if __name__ == "__main__":
    print([_check_kernel(_new_kernel(), n) for n in _SIZES])
