"""GEMM suites other than linear layers: attention, DeepBench, deep K, odd and drawn sizes."""

import itertools
from collections.abc import Iterator

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite
from tilewright.suites.ranges import draw_problems, problem_of

# Each entry gives the number of heads, their width, and sequence lengths.
_ATTENTION_MODELS = {
    "BERT tiny": (2, 64, (32, 64, 128, 256)),
    "MiniLM": (12, 32, (16, 32, 64, 128, 256)),
    "BERT base": (12, 64, (32, 64, 128, 384, 512)),
    "DeiT tiny": (3, 64, (197,)),
    "ViT-L/14": (16, 64, (257, 577)),
    "Whisper large": (20, 64, (448, 1500)),
    "Llama 3.1 8B": (32, 128, (512, 2048)),
}
# Each entry gives key heads, queries per key head, and width. In decoding, the queries that share a
# key head are the rows of the GEMM.
_ATTENTION_DECODERS = {
    "SmolLM2 135M": (3, 3, 64),
    "Llama 3.1 8B": (8, 4, 128),
    "Qwen3 32B": (8, 8, 128),
}


def attention() -> Suite:
    """Return attention's batched GEMMs: the scores Q K^T, then their product with V, per head."""
    description = "Batched attention scores and values, in encoding and in decoding"
    return Suite.of("attention", description, ((problem, 1.0) for problem in _attention_problems()))


def _attention_problems() -> Iterator[Gemm]:
    sizes = [
        (heads * sequences, length, length, width)
        for heads, width, lengths in _ATTENTION_MODELS.values()
        for length, sequences in itertools.product(lengths, (1, 8))
    ] + [
        (heads * sequences, queries, length, width)
        for heads, queries, width in _ATTENTION_DECODERS.values()
        for length, sequences in itertools.product((256, 1024, 8192), (1, 32))
    ]
    for batch, queries, keys, width in sizes:
        yield Gemm(queries, keys, width, "bf16", "rcr", batch)
        yield Gemm(queries, width, keys, "bf16", "rrr", batch)


# Each entry gives the (m, k) pairs of some layers, the batch sizes n, and the BLAS transposes.
_DEEPBENCH_LAYERS = (
    (((1760, 1760), (2048, 2048), (2560, 2560), (4096, 4096)), (16, 32, 64, 128, 7000), "NN TN"),
    (((1760, 1760), (2048, 2048), (2560, 2560), (4096, 4096)), (7133,), "NT"),
    (((5124, 1760), (5124, 2048), (5124, 2560), (5124, 4096)), (700, 9124), "NN TN"),
    (((35, 1760), (35, 2048), (35, 2560), (35, 4096)), (700, 1500, 8457), "NN TN"),
    (((3072, 1024), (4608, 1536), (6144, 2048), (7680, 2560)), (1, 4, 16, 32, 64, 128), "NN TN"),
    (((3072, 1024), (4608, 1536), (6144, 2048), (7680, 2560)), (1500, 6000, 24000), "NN NT"),
    (((512, 1536), (512, 2816), (1024, 1536), (1024, 2816)), (1500, 6000, 24000), "NN TN"),
    (((512, 500000), (1024, 500000)), (1, 2, 4, 8, 16), "NN TN"),
    (((512, 512), (1024, 512)), (1, 2, 4, 16, 32), "NN NT"),
    (((64, 1216), (128, 1024), (128, 1408), (176, 1408)), (1, 1500), "NN"),
)


def deepbench() -> Suite:
    """Return GEMMs modelled on Baidu's DeepBench, from speech and translation networks."""
    return Suite.of(
        "deepbench",
        "DeepBench-like training and inference sizes, in BLAS layouts",
        (
            (Gemm(m, n, k, dtype, layout), 1.0)
            for layers, batches, layouts in _DEEPBENCH_LAYERS
            for (m, k), n, layout, dtype in itertools.product(
                layers, batches, layouts.split(), ("fp16", "fp32")
            )
        ),
    )


_DEEP_OUTPUTS = (
    (16, 16), (32, 32), (32, 128), (64, 64), (64, 256), (64, 576), (96, 304), (128, 128),
    (128, 1152), (256, 64), (256, 256), (256, 2304), (512, 128), (512, 512), (768, 768),
    (1024, 256),
)  # fmt: skip
_DEEP_K = (2048, 6272, 16384, 25088, 50176, 100352, 262144, 401408)

_ODD_SIZES = (1, 7, 33, 65, 100, 127, 257, 513, 1000, 1025, 2047, 4099)
_ODD_K = (9, 63, 200, 511, 1001, 4097, 10007)
_ODD_VARIANTS = tuple(itertools.product(("fp16", "bf16", "fp32"), ("rcr", "rrr", "crr", "ccr")))


def deep_k() -> Suite:
    # A weight gradient is dY^T X, which is crr. A projection of long rows is rcr.
    variants = (("bf16", "crr"), ("fp16", "rcr"), ("fp32", "rcr"))
    return Suite.of(
        "deep_k",
        "Small outputs with long sums, as in weight gradients: where split-K pays",
        (
            (Gemm(m, n, k, dtype, layout), 1.0)
            for (m, n), k, (dtype, layout) in itertools.product(_DEEP_OUTPUTS, _DEEP_K, variants)
        ),
    )


def odd() -> Suite:
    sizes = list(itertools.product(_ODD_SIZES, _ODD_SIZES, _ODD_K))[::2]
    # The variants cycle out of step with the sizes, so that each occurs with every m, n and k.
    return Suite.of(
        "odd",
        "Primes and sizes just off a power of two, in every dtype and A and B layout",
        (
            (Gemm(m, n, k, *_ODD_VARIANTS[(index * 5 + index // 42) % len(_ODD_VARIANTS)]), 1.0)
            for index, (m, n, k) in enumerate(sizes)
        ),
    )


def _widths(low: int, high: int) -> range:
    return range(low, high + 1, 16)


def general() -> Suite:
    """Return sizes that lie between those of the other suites, since a policy is asked for any."""
    usual = {"m": (8, 8192), "n": _widths(32, 16384), "k": _widths(64, 16384)}
    deep = {"m": (8, 1024), "n": _widths(32, 4096), "k": _widths(4096, 262144)}
    tags = {"dtype": ["fp16", "bf16"]}
    return Suite.of(
        "general",
        "Sizes drawn from wide ranges, most of which fill their last tile and wave badly",
        (
            entry
            for sizes, count in ((usual, 900), (deep, 300))
            for entry in draw_problems("gemm", sizes, tags, count, make=problem_of).items()
        ),
    )
