"""The linear layers of small transformers, which take about a millisecond on a CPU."""

import itertools

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite

# The hidden width, and that of the feed-forward layer.
_MODELS = {
    "BERT tiny": (128, 512),
    "DeiT tiny": (192, 768),
    "BERT mini": (256, 1024),
    "MobileViT-S": (144, 288),
    "TinyBERT": (312, 1200),
    "MiniLM": (384, 1536),
}
_TOKENS = (1, 4, 8, 16, 32, 64, 128)


def small_sizes() -> list[tuple[int, int, int]]:
    """(m, n, k) of the fused QKV, attention output, up and down layers."""
    weights = [
        weight
        for hidden, ffn in _MODELS.values()
        for weight in ((3 * hidden, hidden), (hidden, hidden), (ffn, hidden), (hidden, ffn))
    ]
    return [(m, n, k) for (n, k), m in itertools.product(weights, _TOKENS)]


def small_models() -> Suite:
    return Suite.of(
        "small_models",
        "Linear layers of small encoders, at 1 to 128 tokens",
        ((Gemm(*sizes, dtype), 1.0) for sizes in small_sizes() for dtype in ("fp16", "fp8")),
    )
