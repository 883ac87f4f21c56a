"""The built-in suites. Each is generated when it is first asked for."""

from collections.abc import Callable, Iterator
from functools import partial

from tilewright.suites.base import Suite
from tilewright.suites.convolutions import convolutions, resnet50, small_convolutions
from tilewright.suites.experts import moe
from tilewright.suites.fft import FFT_PREFIX, FFT_SUITES, count_fft_problems, fft_suite
from tilewright.suites.gemm_shapes import attention, deep_k, deepbench, odd
from tilewright.suites.linear_layers import (
    epilogues,
    llm_decode,
    llm_fp8,
    llm_prefill,
    preshuffled,
    small_models,
)

_GENERATORS = (
    llm_decode, llm_prefill, llm_fp8, small_models, attention, deepbench, deep_k, odd,
    preshuffled, epilogues, moe, resnet50, convolutions, small_convolutions,
)  # fmt: skip

SUITES: dict[str, Callable[[], Suite]] = {
    **{generate.__name__: generate for generate in _GENERATORS},
    **{FFT_PREFIX + name: partial(fft_suite, name) for name in FFT_SUITES},
}


def summarise_suites() -> Iterator[tuple[str, str, int, str]]:
    """Yield each built-in suite's name, ops, number of distinct problems and description."""
    for generate in _GENERATORS:
        suite = generate()
        ops = ", ".join(dict.fromkeys(problem.op for problem in suite.weights))
        yield suite.name, ops, len(suite.weights), suite.description
    for name, definition in FFT_SUITES.items():
        yield FFT_PREFIX + name, "fft", count_fft_problems(name), definition.description
