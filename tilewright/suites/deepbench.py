"""Sizes after the GEMMs of Baidu's DeepBench: speech and translation networks, through BLAS."""

import itertools

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite

# Each entry: the (m, k) pairs of some layers, the batch sizes n, and the BLAS transposes.
_LAYERS = (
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
    return Suite.of(
        "deepbench",
        "DeepBench-like training and inference sizes, in BLAS layouts",
        (
            (Gemm(m, n, k, dtype, layout), 1.0)
            for layers, batches, layouts in _LAYERS
            for (m, k), n, layout, dtype in itertools.product(
                layers, batches, layouts.split(), ("fp16", "fp32")
            )
        ),
    )
