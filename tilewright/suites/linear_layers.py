"""Suites of transformers' linear layers, with the widths from the models' published configs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.suites.base import Suite
from tilewright.suites.transformer import Attention, LatentAttention, head_shape, mlp_shapes


class _LanguageModel(NamedTuple):
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int  # of one expert, in a mixture of experts
    vocabulary: int
    shards: tuple[int, ...] = (1,)  # the tensor-parallel degrees that it is served at

    def weight_shapes(self, with_output_head: bool) -> Iterator[tuple[int, int]]:
        """Yield (n, k) of the QKV, attention output, gate and up, down, and output head layers."""
        attention = Attention(self.heads, self.kv_heads, self.head_dim)
        for shards in self.shards:
            yield from attention.shapes(self.hidden, shards).values()
            yield from mlp_shapes(self.hidden, self.ffn, shards).values()
            if with_output_head:
                yield head_shape(self.hidden, self.vocabulary, shards)


_LANGUAGE_MODELS = {
    "Llama 3.2 1B": _LanguageModel(2048, 32, 8, 64, 8192, 128256),
    "Llama 3.1 8B": _LanguageModel(4096, 32, 8, 128, 14336, 128256),
    "Llama 3.3 70B": _LanguageModel(8192, 64, 8, 128, 28672, 128256, (2, 8)),
    "Llama 3.1 405B": _LanguageModel(16384, 128, 8, 128, 53248, 128256, (8,)),
    "Qwen3 0.6B": _LanguageModel(1024, 16, 8, 128, 3072, 151936),
    "Qwen3 32B": _LanguageModel(5120, 64, 8, 128, 25600, 151936, (1, 4)),
    "Qwen3 235B-A22B": _LanguageModel(4096, 64, 4, 128, 1536, 151936, (4,)),
    "Gemma 3 27B": _LanguageModel(5376, 32, 16, 128, 21504, 262208, (2,)),
    "gpt-oss 120B": _LanguageModel(2880, 64, 8, 64, 2880, 201088),
}

# DeepSeek-V3 on 8 devices: its latent attention, its router and its shared expert.
_DEEPSEEK_V3 = (
    *LatentAttention(128, 1536, 512, 128, 64, 128).shapes(7168, 8).values(),
    (256, 7168),
    *mlp_shapes(7168, 2048, 8).values(),
)


def _llm_sizes(tokens: Sequence[int], with_output_head: bool = False) -> list[tuple[int, int, int]]:
    """Return (m, n, k) of every language model's layers, at each number of tokens."""
    weights = [
        *_DEEPSEEK_V3,
        *(w for model in _LANGUAGE_MODELS.values() for w in model.weight_shapes(with_output_head)),
    ]
    return [(m, n, k) for (n, k), m in itertools.product(weights, tokens)]


def _llm_suite(name: str, description: str, tokens: Sequence[int], with_output_head: bool) -> Suite:
    layers = itertools.product(_llm_sizes(tokens, with_output_head), ("bf16", "fp16"))
    return Suite.of(name, description, ((Gemm(*sizes, dtype), 1.0) for sizes, dtype in layers))


def llm_decode() -> Suite:
    description = "Linear layers of open language models, at 1 to 256 tokens"
    return _llm_suite(
        "llm_decode", description, (1, 2, 4, 8, 16, 32, 64, 128, 256), with_output_head=True
    )


def llm_prefill() -> Suite:
    # A prefill runs the output head on each sequence's last token only, which decode covers.
    description = "The same layers, less the output heads, at 512 to 8,192 tokens"
    return _llm_suite(
        "llm_prefill", description, (512, 1024, 2048, 4096, 8192), with_output_head=False
    )


def llm_mixed() -> Suite:
    # A server that batches continuously gives a step whatever tokens are waiting.
    description = "The same layers at uneven numbers of tokens, as in continuous batching"
    tokens = (3, 11, 23, 45, 77, 141, 203, 331, 587, 905, 1413, 2621, 5003)
    return _llm_suite("llm_mixed", description, tokens, with_output_head=False)


# The hidden and feed-forward widths of transformers whose layers take about a millisecond on a CPU.
_SMALL_MODELS = {
    "BERT tiny": (128, 512),
    "DeiT tiny": (192, 768),
    "BERT mini": (256, 1024),
    "MobileViT-S": (144, 288),
    "TinyBERT": (312, 1200),
    "MiniLM": (384, 1536),
}
_SMALL_MODEL_TOKENS = (1, 4, 8, 16, 32, 64, 128)


def _small_sizes() -> list[tuple[int, int, int]]:
    """Return (m, n, k) of the small models' fused QKV, attention output, up and down layers."""
    weights = [
        weight
        for hidden, ffn in _SMALL_MODELS.values()
        for weight in ((3 * hidden, hidden), (hidden, hidden), (ffn, hidden), (hidden, ffn))
    ]
    return [(m, n, k) for (n, k), m in itertools.product(weights, _SMALL_MODEL_TOKENS)]


def small_models() -> Suite:
    return Suite.of(
        "small_models",
        "Linear layers of small encoders, at 1 to 128 tokens",
        ((Gemm(*sizes, dtype), 1.0) for sizes in _small_sizes() for dtype in ("fp16", "fp8")),
    )


_SERVING_TOKENS = (1, 8, 32, 128, 512, 2048)


def llm_fp8() -> Suite:
    return Suite.of(
        "llm_fp8",
        "Linear layers of open language models in fp8, at 1 to 2,048 tokens",
        ((Gemm(*sizes, "fp8"), 1.0) for sizes in _llm_sizes(_SERVING_TOKENS)),
    )


def preshuffled() -> Suite:
    layers = itertools.product(_small_sizes() + _llm_sizes(_SERVING_TOKENS), ("bf16", "fp8"))
    return Suite.of(
        "preshuffled",
        "Linear layers of small and large models, on weights that were packed at load time",
        ((GemmPreshuffle(*sizes, dtype), 1.0) for sizes, dtype in layers),
    )


def epilogues() -> Suite:
    # One D tensor is a gate, as in SwiGLU. Two are a gate and a dropout mask.
    layers = itertools.product(
        _small_sizes() + _llm_sizes(_SERVING_TOKENS), (("bf16", 1), ("fp16", 2))
    )
    return Suite.of(
        "epilogues",
        "Linear layers of small and large models, multiplied by one or two more tensors",
        ((GemmMultiD(*sizes, dtype, d_tensors=count), 1.0) for sizes, (dtype, count) in layers),
    )
