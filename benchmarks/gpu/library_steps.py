"""Steps of flash-linear-attention and Liger, as their users write them. It imports no Tilewright.

python -m benchmarks.gpu.library_steps STEP RESULTS.pt
"""

import sys
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch

Step = Callable[[], list[Any]]


def _random(*shape: int, scale: float = 1.0) -> Any:
    return (scale * torch.randn(*shape, device="cuda", dtype=torch.bfloat16)).requires_grad_()


def _with_gradients(output: Any, inputs: list[Any]) -> list[Any]:
    return [output, *torch.autograd.grad(output, inputs, torch.randn_like(output))]


def gla() -> Step:
    """Gated linear attention, forward and backward: ten autotuned kernels."""
    chunk_gla = import_module("fla.ops.gla").chunk_gla
    q, k, v, gate = (_random(1, 128, 4, 128) for _ in range(4))
    inputs = [q, k, v, torch.nn.functional.logsigmoid(gate).detach().requires_grad_()]
    return lambda: _with_gradients(chunk_gla(*inputs)[0], inputs)


def dyt() -> Step:
    """Liger's dynamic tanh. Its backward has `reset_to_zero`, and a layout for each config."""
    function = import_module("liger_kernel.ops.dyt").LigerDyTFunction
    inputs = [_random(2048, 4096), _random(1), _random(4096), _random(4096)]
    return lambda: _with_gradients(function.apply(*inputs), inputs)


def mlp() -> Step:
    """Liger's fused MLP: tensor descriptors, `Config.pre_hook`, and a use of `best_config`."""
    function = import_module("liger_kernel.ops.mlp").LigerMLPFunction
    weights = [_random(*shape, scale=0.05) for shape in ((1024, 512), (1024, 512), (512, 1024))]
    inputs = [_random(2, 300, 512), *weights]
    return lambda: _with_gradients(function.apply(*inputs), inputs)


def conv_update() -> Step:
    """A decoding step of a convolution, which shifts its cache in place."""
    update = import_module("fla.modules.causal_conv1d.ops").causal_conv1d_update
    x, cache, weight = (_random(*shape).detach() for shape in ((8, 2048), (8, 2048, 4), (2048, 4)))
    return lambda: [update(x, cache, weight=weight, activation="silu")[0], cache]


STEPS: Mapping[str, Callable[[], Step]] = {
    step.__name__: step for step in (gla, dyt, mlp, conv_update)
}


def first_call(name: str) -> tuple[float, list[Any]]:
    """Return the seconds that a step's first call takes, and its results."""
    torch.manual_seed(0)
    step = STEPS[name]()
    torch.cuda.synchronize()
    started = time.monotonic()
    results = [tensor.detach().cpu() for tensor in step()]
    return time.monotonic() - started, results


if __name__ == "__main__":
    torch.save(first_call(sys.argv[1]), sys.argv[2])
