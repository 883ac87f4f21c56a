"""Mixtures of experts. The widths are the models' own; the routing is drawn, and uneven."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.suites.base import Suite


class _Model(NamedTuple):
    hidden: int
    ffn: int  # of one expert
    experts: int
    active: int  # for each token
    devices: tuple[int, ...]  # that the experts are spread over


_MODELS = {
    "Mixtral 8x7B": _Model(4096, 14336, 8, 2, (1, 4)),
    "OLMoE 1B-7B": _Model(2048, 1024, 64, 8, (1, 8)),
    "Granite 3.0 1B-A400M": _Model(1024, 512, 32, 8, (1, 8)),
    "Qwen3 30B-A3B": _Model(2048, 768, 128, 8, (1, 8)),
    "gpt-oss 120B": _Model(2880, 2880, 128, 4, (8,)),
    "DeepSeek-V3": _Model(7168, 2048, 256, 8, (8, 32)),
}
# The feed-forward layers of small encoders, each copied into experts as in sparse upcycling.
_UPCYCLED = [
    _Model(hidden, ffn, experts, 2, (1,))
    for hidden, ffn in ((64, 256), (96, 384), (128, 512), (144, 288), (192, 768))
    for experts in (4, 8)
]


def moe() -> Suite:
    problems = itertools.chain(
        *(_layers(model, (4, 16, 64, 256, 1024, 4096)) for model in _MODELS.values()),
        *(_layers(model, (2, 8, 16, 32, 64, 128)) for model in _UPCYCLED),
    )
    description = "Expert layers of small and large mixtures, with uneven groups"
    return Suite.of("moe", description, ((problem, 1.0) for problem in problems))


def _layers(model: _Model, token_counts: tuple[int, ...]) -> Iterator[GroupedGemm]:
    """The fused gate and up layer, and the down layer, on one of the devices."""
    weights = (2 * model.ffn, model.hidden), (model.hidden, model.ffn)
    for devices, tokens in itertools.product(model.devices, token_counts):
        rows = _route(model.experts // devices, max(1, tokens * model.active // devices))
        for (n, k), dtype in itertools.product(weights, ("bf16", "fp8")):
            yield GroupedGemm.of_experts(rows, n, k, dtype)


def _route(experts: int, rows: int) -> list[int]:
    """Rows for each expert, the first being the most popular.

    Only `random()` is used: Python keeps its sequence from release to release, so keys stay put.
    """
    rng = random.Random(experts * 1_000_003 + rows)
    draws = (rng.random() for _ in range(rows))
    counts = Counter(int(experts * draw * (1 + 3 * draw) / 4) for draw in draws)
    return [counts[expert] for expert in range(experts)]
