"""The batched GEMMs of attention: scores Q K^T, then their product with V, for each head."""

import itertools
from collections.abc import Iterator

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite

# Each entry: the heads, their width, and sequence lengths.
_MODELS = {
    "BERT tiny": (2, 64, (32, 64, 128, 256)),
    "MiniLM": (12, 32, (16, 32, 64, 128, 256)),
    "BERT base": (12, 64, (32, 64, 128, 384, 512)),
    "DeiT tiny": (3, 64, (197,)),
    "ViT-L/14": (16, 64, (257, 577)),
    "Whisper large": (20, 64, (448, 1500)),
    "Llama 3.1 8B": (32, 128, (512, 2048)),
}
# In decoding, the queries that share a key head are the rows: key heads, queries, width.
_DECODERS = {"SmolLM2 135M": (3, 3, 64), "Llama 3.1 8B": (8, 4, 128), "Qwen3 32B": (8, 8, 128)}


def attention() -> Suite:
    description = "Batched attention scores and values, in encoding and in decoding"
    return Suite.of("attention", description, ((problem, 1.0) for problem in _problems()))


def _problems() -> Iterator[Gemm]:
    sizes = [
        (heads * sequences, length, length, width)
        for heads, width, lengths in _MODELS.values()
        for length, sequences in itertools.product(lengths, (1, 8))
    ] + [
        (heads * sequences, queries, length, width)
        for heads, queries, width in _DECODERS.values()
        for length, sequences in itertools.product((256, 1024, 8192), (1, 32))
    ]
    for batch, queries, keys, width in sizes:
        yield Gemm(queries, keys, width, "bf16", "rcr", batch)
        yield Gemm(queries, width, keys, "bf16", "rrr", batch)
