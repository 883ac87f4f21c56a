"""The suite of mixture-of-experts layers, with real models' widths and simulated routing."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.core.serving_layers import Experts
from tilewright.suites.base import Suite


class _MoeModel(NamedTuple):
    hidden: int
    ffn: int  # of one expert
    experts: int
    active: int  # experts used by each token
    devices: tuple[int, ...]  # the numbers of devices that the experts are spread over


_MODELS = {
    "Mixtral 8x7B": _MoeModel(4096, 14336, 8, 2, (1, 4)),
    "OLMoE 1B-7B": _MoeModel(2048, 1024, 64, 8, (1, 8)),
    "Granite 3.0 1B-A400M": _MoeModel(1024, 512, 32, 8, (1, 8)),
    "Qwen3 30B-A3B": _MoeModel(2048, 768, 128, 8, (1, 8)),
    "gpt-oss 120B": _MoeModel(2880, 2880, 128, 4, (8,)),
    "DeepSeek-V3": _MoeModel(7168, 2048, 256, 8, (8, 32)),
    "Qwen3 235B-A22B": _MoeModel(4096, 1536, 128, 8, ()),
    "Mixtral 8x22B": _MoeModel(6144, 16384, 8, 2, ()),
}
# The feed-forward layers of small encoders, each copied into experts as in sparse upcycling.
_UPCYCLED = [
    _MoeModel(hidden, ffn, experts, 2, (1,))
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


def models_with_experts(layer: Experts) -> Iterator[tuple[str, Experts]]:
    """Yield each known model that has a rank with this layer's experts and width, and its layer."""
    for (name, model), ranks in itertools.product(_MODELS.items(), (1, 2, 4, 8, 16, 32)):
        found = replace(layer, hidden=model.hidden, top_k=model.active)
        if layer.width * ranks == model.ffn:
            if layer.experts * layer.ep == model.experts:
                yield name, found
            elif name == "DeepSeek-V3" and layer.experts == model.experts + 1:
                yield name, replace(found, top_k=model.active + 1, shared=1)


def _layers(model: _MoeModel, token_counts: tuple[int, ...]) -> Iterator[GroupedGemm]:
    """Yield the fused gate and up layer, and the down layer, as one of the devices runs them."""
    weights = (2 * model.ffn, model.hidden), (model.hidden, model.ffn)
    for devices, tokens in itertools.product(model.devices, token_counts):
        rows = _route(model.experts // devices, max(1, tokens * model.active // devices))
        for (n, k), dtype in itertools.product(weights, ("bf16", "fp8")):
            yield GroupedGemm.of_experts(rows, n, k, dtype)


def _route(experts: int, rows: int) -> list[int]:
    """Return the number of rows routed to each expert. The first expert is the most popular.

    Only `random()` is used, since Python keeps its sequence the same from release to release. The
    problems' keys therefore never change.
    """
    rng = random.Random(experts * 1_000_003 + rows)
    draws = (rng.random() for _ in range(rows))
    counts = Counter(int(experts * draw * (1 + 3 * draw) / 4) for draw in draws)
    return [counts[expert] for expert in range(experts)]
