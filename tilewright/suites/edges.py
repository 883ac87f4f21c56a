"""Sizes at the edges of a tiling: few tiles with a long sum, and tiles that do not fit."""

import itertools

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite

_DEEP_OUTPUTS = (
    (16, 16), (32, 32), (32, 128), (64, 64), (64, 256), (64, 576), (96, 304), (128, 128),
    (128, 1152), (256, 64), (256, 256), (256, 2304), (512, 128), (512, 512), (768, 768),
    (1024, 256),
)  # fmt: skip
_DEEP_SUMS = (2048, 6272, 16384, 25088, 50176, 100352, 262144, 401408)

_ODD_SIZES = (1, 7, 33, 65, 100, 127, 257, 513, 1000, 1025, 2047, 4099)
_ODD_SUMS = (9, 63, 200, 511, 1001, 4097, 10007)
_ODD_VARIANTS = tuple(itertools.product(("fp16", "bf16", "fp32"), ("rcr", "rrr", "crr", "ccr")))


def deep_k() -> Suite:
    # A weight gradient is dY^T X, which is crr. A projection of long rows is rcr.
    variants = (("bf16", "crr"), ("fp16", "rcr"), ("fp32", "rcr"))
    return Suite.of(
        "deep_k",
        "Small outputs with long sums, as in weight gradients: where split-K pays",
        (
            (Gemm(m, n, k, dtype, layout), 1.0)
            for (m, n), k, (dtype, layout) in itertools.product(_DEEP_OUTPUTS, _DEEP_SUMS, variants)
        ),
    )


def odd() -> Suite:
    sizes = list(itertools.product(_ODD_SIZES, _ODD_SIZES, _ODD_SUMS))[::2]
    # The variants turn out of step with the sizes, so that each meets every m, n and k.
    return Suite.of(
        "odd",
        "Primes and sizes just off a power of two, in every dtype and A and B layout",
        (
            (Gemm(m, n, k, *_ODD_VARIANTS[(index * 5 + index // 42) % len(_ODD_VARIANTS)]), 1.0)
            for index, (m, n, k) in enumerate(sizes)
        ),
    )
