"""Language models' linear layers as servers run them: in fp8, preshuffled, or with an epilogue."""

import itertools

from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.suites.base import Suite
from tilewright.suites.llm import llm_sizes
from tilewright.suites.small_models import small_sizes

_TOKENS = (1, 8, 32, 128, 512, 2048)


def llm_fp8() -> Suite:
    return Suite.of(
        "llm_fp8",
        "Linear layers of open language models in fp8, at 1 to 2,048 tokens",
        ((Gemm(*sizes, "fp8"), 1.0) for sizes in llm_sizes(_TOKENS)),
    )


def preshuffled() -> Suite:
    layers = itertools.product(small_sizes() + llm_sizes(_TOKENS), ("bf16", "fp8"))
    return Suite.of(
        "preshuffled",
        "Linear layers of small and large models, on weights that were packed at load time",
        ((GemmPreshuffle(*sizes, dtype), 1.0) for sizes, dtype in layers),
    )


def epilogues() -> Suite:
    # One D is a gate, as in SwiGLU. Two are a gate and a dropout mask.
    layers = itertools.product(small_sizes() + llm_sizes(_TOKENS), (("bf16", 1), ("fp16", 2)))
    return Suite.of(
        "epilogues",
        "Linear layers of small and large models, multiplied by one or two more tensors",
        ((GemmMultiD(*sizes, dtype, d_tensors=count), 1.0) for sizes, (dtype, count) in layers),
    )
