"""Computes the weight shapes (n, k) of a transformer's linear layers on one rank."""

from typing import NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.families import ceil_div

WeightShapes = dict[str, tuple[int, int]]  # by the layer's name

_VOCABULARY_PADDING = 64


def shard(size: int, ranks: int, what: str, flag: str = "--tp") -> int:
    """Return one rank's part of `size`, or raise if the ranks cannot have equal parts."""
    if size % ranks:
        raise TilewrightError(
            f"{what} is {size}, which cannot be divided between {ranks} ranks. Give another {flag}."
        )
    return size // ranks


class Attention(NamedTuple):
    """Attention with grouped queries."""

    heads: int
    kv_heads: int
    head_dim: int

    def shapes(self, hidden: int, tp: int) -> WeightShapes:
        queries = shard(self.heads, tp, "num_attention_heads") * self.head_dim
        # With more ranks than key-value heads, each head is copied to an equal number of ranks.
        kv_heads = tp if tp % self.kv_heads == 0 else self.kv_heads
        keys = shard(kv_heads, tp, "num_key_value_heads") * self.head_dim
        return {"qkv_proj": (queries + 2 * keys, hidden), "o_proj": (hidden, queries)}


class LatentAttention(NamedTuple):
    """DeepSeek's multi-head latent attention (MLA). Every rank has the whole input projection."""

    heads: int
    q_rank: int | None  # None if the queries are not compressed
    kv_rank: int
    nope_dim: int
    rope_dim: int
    value_dim: int

    def shapes(self, hidden: int, tp: int) -> WeightShapes:
        heads, latent = shard(self.heads, tp, "num_attention_heads"), self.kv_rank + self.rope_dim
        queries = heads * (self.nope_dim + self.rope_dim)
        inputs = (
            {"qkv_a_proj": (self.q_rank + latent, hidden), "q_b_proj": (queries, self.q_rank)}
            if self.q_rank
            else {"q_proj": (queries, hidden), "kv_a_proj": (latent, hidden)}
        )
        return inputs | {
            "kv_b_proj": (heads * (self.nope_dim + self.value_dim), self.kv_rank),
            "o_proj": (hidden, heads * self.value_dim),
        }


def mlp_shapes(hidden: int, width: int, tp: int) -> WeightShapes:
    part = shard(width, tp, "The MLP's width")
    return {"gate_up_proj": (2 * part, hidden), "down_proj": (hidden, part)}


def head_shape(hidden: int, vocabulary: int, tp: int) -> tuple[int, int]:
    padded = ceil_div(vocabulary, _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    return shard(padded, tp, "The padded vocab_size"), hidden
