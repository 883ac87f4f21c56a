"""The linear layers of open language models, from the widths in their published configs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.core.ops.gemm import Gemm
from tilewright.suites.base import Suite


class _Model(NamedTuple):
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int  # of one expert, in a mixture of experts
    vocabulary: int
    shards: tuple[int, ...] = (1,)  # the tensor-parallel degrees that it is served at

    def weights(self, head: bool) -> Iterator[tuple[int, int]]:
        """(n, k) of the fused QKV, attention output, fused gate and up, down and head layers."""
        for shards in self.shards:
            queries = self.heads // shards * self.head_dim
            keys = max(1, self.kv_heads // shards) * self.head_dim
            yield queries + 2 * keys, self.hidden
            yield self.hidden, queries
            yield 2 * self.ffn // shards, self.hidden
            yield self.hidden, self.ffn // shards
            if head:
                yield self.vocabulary // shards, self.hidden


_MODELS = {
    "Llama 3.2 1B": _Model(2048, 32, 8, 64, 8192, 128256),
    "Llama 3.1 8B": _Model(4096, 32, 8, 128, 14336, 128256),
    "Llama 3.3 70B": _Model(8192, 64, 8, 128, 28672, 128256, (2, 8)),
    "Llama 3.1 405B": _Model(16384, 128, 8, 128, 53248, 128256, (8,)),
    "Qwen3 0.6B": _Model(1024, 16, 8, 128, 3072, 151936),
    "Qwen3 32B": _Model(5120, 64, 8, 128, 25600, 151936, (1, 4)),
    "Qwen3 235B-A22B": _Model(4096, 64, 4, 128, 1536, 151936, (4,)),
    "Gemma 3 27B": _Model(5376, 32, 16, 128, 21504, 262208, (2,)),
    "gpt-oss 120B": _Model(2880, 64, 8, 64, 2880, 201088),
}

# DeepSeek-V3 on 8 devices has latent attention, which `_Model` does not describe: the fused
# down-projection, the query and key-value up-projections, the output, the router, a shared expert.
_DEEPSEEK_V3 = (
    (2112, 7168), (3072, 1536), (4096, 512), (7168, 2048), (256, 7168), (512, 7168), (7168, 256),
)  # fmt: skip


def llm_sizes(tokens: Sequence[int], heads: bool = False) -> list[tuple[int, int, int]]:
    """(m, n, k) of every model's layers, with or without the output heads."""
    weights = [*_DEEPSEEK_V3, *(w for model in _MODELS.values() for w in model.weights(heads))]
    return [(m, n, k) for (n, k), m in itertools.product(weights, tokens)]


def _layers(name: str, description: str, tokens: Sequence[int], heads: bool) -> Suite:
    layers = itertools.product(llm_sizes(tokens, heads), ("bf16", "fp16"))
    return Suite.of(name, description, ((Gemm(*sizes, dtype), 1.0) for sizes, dtype in layers))


def llm_decode() -> Suite:
    description = "Linear layers of open language models, at 1 to 256 tokens"
    return _layers("llm_decode", description, (1, 2, 4, 8, 16, 32, 64, 128, 256), heads=True)


def llm_prefill() -> Suite:
    # A prefill runs the output head on each sequence's last token only, which decode covers.
    description = "The same layers, less the output heads, at 512 to 8,192 tokens"
    return _layers("llm_prefill", description, (512, 1024, 2048, 4096, 8192), heads=False)
