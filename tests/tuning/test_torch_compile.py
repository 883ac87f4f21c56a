"""Under `torch.compile`, the graph holds only the policy's pick. Dynamo needs no GPU to show it."""

from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
import triton
import triton.language as tl

import tilewright
from tests.tuning.small_kernels import blocks
from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.autotuned.calls import kernel_identity
from tilewright.gpu_runner.autotuned.configs import to_config
from tilewright.learning.model import QUICK_EFFORT, fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy.policy_file import PolicyEntry, update_policy_file
from tilewright.tuning.fitting import distill_policy_set

CONFIGS = blocks(16, 64, 256)


@triton.jit
def copy(X, Out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at, mask=at < n), mask=at < n)


def write_policy(kernel, path):
    """Write a policy whose BLOCK is 16 for small sizes and 256 for large ones."""
    timings = [
        Timing(NamedProblem.of("copy", {"n": n}), to_config(config), 1.0 if is_best else 3.0)
        for n in (20, 40, 80, 160, 4000, 8000, 16000)
        for config in CONFIGS
        for is_best in [config.kwargs["BLOCK"] == (16 if n < 1000 else 256)]
    ]
    model = fit_model(TimingTable.of(timings), 132, effort=QUICK_EFFORT)
    policy_set = distill_policy_set(model, timings, BUILT_IN_TARGETS["h100"], "copy", "1", 0.05)
    update_policy_file(path, [PolicyEntry(kernel_identity(kernel), policy_set)])


def compile_copy(kernel):
    """Return a function from a size to the BLOCKs in the graph that serves it, and the graphs."""
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    graphs, last = [], []

    def backend(graph, _):
        [index] = [n.kwargs["kernel_idx"] for n in graph.graph.nodes if "kernel_idx" in n.kwargs]
        graphs.append(
            own := [c.kwargs["BLOCK"] for c in kernel_side_table.get_kernel(index).configs]
        )
        return lambda *_: last.append(own) or [torch.empty(0)]

    def function(x):
        out, n = torch.empty_like(x), len(x)
        kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n)
        return out

    torch._dynamo.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    return (lambda n: (compiled(torch.empty(n)), last[-1])[1]), graphs


@pytest.fixture(autouse=True)
def _has_triton(monkeypatch, warnings_given):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)


def test_dynamic_sizes_share_a_graph_while_they_share_a_pick(tmp_path):
    kernel = tilewright.autotune(CONFIGS, ["n"], policy=tmp_path / "policy.json")(copy)
    write_policy(kernel, tmp_path / "policy.json")
    blocks_at, graphs = compile_copy(kernel)
    assert [blocks_at(n) for n in (50, 60, 9000, 70, 9500)] == [[16], [16], [256], [16], [256]]
    assert len(graphs) == 2


def test_the_users_pruning_comes_first(tmp_path):
    pruning = {"early_config_prune": lambda configs, *_, **__: configs[1:]}
    kernel = tilewright.autotune(CONFIGS, ["n"], pruning, policy=tmp_path / "policy.json")(copy)
    write_policy(kernel, tmp_path / "policy.json")
    assert compile_copy(kernel)[0](50) in ([64], [256])


def test_a_patched_kernel_with_heuristics_inside(patch, warnings_given):
    patch()
    kernel = triton.autotune(CONFIGS, ["n"])(triton.heuristics({"EVEN": lambda _: True})(copy))
    write_policy(kernel, Path("tilewright-policy.json"))
    assert compile_copy(kernel)[0](9000) == [256] and not warnings_given


def test_with_nothing_known_inductor_gets_every_config():
    assert compile_copy(tilewright.autotune(CONFIGS, ["n"])(copy))[0](50) == [16, 64, 256]
