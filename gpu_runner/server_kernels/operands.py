"""Makes the random tensors of a served layer, and computes its expected output with torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from tilewright.core.families import ceil_div
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import Experts, Layer, Linear

Tensor = Any
ELSEWHERE = -1  # the expert of a slot that another rank computes

TORCH_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

_MAX_KEPT_BYTES = 2 << 30  # of one layer's expected outputs


class Scaled(NamedTuple):
    """Matrices in the last two dimensions, with a scale for each block of rows and columns."""

    values: Tensor
    scales: Tensor | None = None
    block: tuple[int, int] = (1, 1)

    def exact(self, index: int | None = None) -> Tensor:
        """Return the matrix, or the one at `index` of a stack, in fp32 with its scales applied."""
        which = ... if index is None else index
        matrix = self.values[which].float()
        if self.scales is None:
            return matrix
        scales = self.scales[which]
        blocks = len(scales), self.block[0], scales.shape[1], self.block[1]
        spread = scales[:, None, :, None].expand(blocks).reshape(blocks[0] * blocks[1], -1)
        return matrix * spread[: len(matrix), : matrix.shape[1]]


class SortedSlots(NamedTuple):
    """The slots `token * top_k + j` by expert, with each expert's run padded to whole tiles."""

    slots: Tensor  # None if each slot has a tile of its own
    tile_experts: Tensor
    padded_count: Tensor


@dataclass
class MoeOperands:
    """Both GEMMs' inputs. The second has its own, so that no activation is part of the time."""

    layer: Experts
    activations: tuple[Scaled, Scaled]  # [tokens, hidden] and [slots, width]
    weights: tuple[Scaled, Scaled]  # [experts, 2 * width, hidden] and [experts, hidden, width]
    chosen: Tensor  # [tokens, top_k] experts
    routing_weights: Tensor
    sorted_by_tile: dict[int, SortedSlots] = field(default_factory=dict)
    _expected: list[Tensor] = field(default_factory=list)
    _sorted_activations: dict[int, Scaled] = field(default_factory=dict)

    def sorted_activations(self, tile_m: int) -> Scaled:
        """Return the second GEMM's input with a row for each sorted slot, padding included."""
        if tile_m not in self._sorted_activations:
            values, scales, block = self.activations[1]
            rows = self.sorted_by_tile[tile_m].slots.long().clamp(max=len(values) - 1)
            moved = values.view(torch.uint8)[rows].view(values.dtype)  # fp8 cannot be indexed
            by_row = scales[rows] if scales is not None and block[0] == 1 else scales
            self._sorted_activations[tile_m] = Scaled(moved, by_row, block)
        return self._sorted_activations[tile_m]

    def new_outputs(self) -> list[Tensor]:
        dtype = TORCH_DTYPES.get(self.layer.dtype, torch.bfloat16)
        return [
            torch.empty(*self.chosen.shape, width, dtype=dtype, device=self.chosen.device)
            for width in (2 * self.layer.width, self.layer.hidden)
        ]

    def expected(self, elsewhere: float) -> list[Tensor]:
        """Return both outputs, with the value `elsewhere` in the slots of other ranks' experts."""
        if not self._expected:
            self._expected = self._compute(elsewhere)
        return self._expected

    def _compute(self, elsewhere: float) -> list[Tensor]:
        outputs = [output.fill_(elsewhere) for output in self.new_outputs()]
        first, second = (output.flatten(0, 1) for output in outputs)
        tokens, activated = (each.exact() for each in self.activations)
        activated *= self.routing_weights.reshape(-1, 1)
        experts, order = self.chosen.flatten().sort()
        present, counts = (each.tolist() for each in experts.unique(return_counts=True))
        for expert, slots in zip(present, order.split(counts), strict=True):
            if expert != ELSEWHERE:
                up, down = (weights.exact(expert).T for weights in self.weights)
                first[slots] = (tokens[slots // self.layer.top_k] @ up).to(first.dtype)
                second[slots] = (activated[slots] @ down).to(second.dtype)
        return outputs


class SortedOutputs(list[Tensor]):
    """Both outputs, of which the first is sorted. Reading them undoes that, outside any timing."""

    def __init__(self, outputs: list[Tensor], operands: MoeOperands, order: SortedSlots) -> None:
        super().__init__(outputs)
        self._chosen, self._slots = operands.chosen, order.slots

    def __iter__(self) -> Iterator[Tensor]:
        is_slot = self._slots < self._chosen.numel()
        first = self[0][is_slot][self._slots[is_slot].argsort()].unflatten(0, self._chosen.shape)
        return iter([first.masked_fill((self._chosen == ELSEWHERE)[..., None], 0), self[1]])


class LinearOperands(NamedTuple):
    """As a tuple, it is copied for timing, so that its short launches can run back to back."""

    layer: Linear
    activations: Scaled  # [tokens, k]
    weights: Scaled  # [n, k]

    def expected(self) -> Tensor:
        return self.activations.exact() @ self.weights.exact().T


def moe_operands(layer: Experts, tokens: int, fp8: Any, device: str) -> MoeOperands:
    """Return operands with uniform routing, which is the same in every run.

    Every round of a search comes back to each token count, so the smaller ones are kept.
    """
    weights, kept = _layer_tensors(layer, fp8, device)
    operands = kept.get(tokens) or _new_moe_operands(layer, tokens, weights, fp8, device)
    output_bytes = 2 * layer.top_k * (2 * layer.width + layer.hidden) * sum({tokens, *kept})
    if output_bytes <= _MAX_KEPT_BYTES:
        kept[tokens] = operands
    return operands


def _new_moe_operands(
    layer: Experts, tokens: int, weights: tuple[Scaled, Scaled], fp8: Any, device: str
) -> MoeOperands:
    random = torch.Generator().manual_seed(tokens)
    local, top_k = layer.experts - layer.shared, layer.top_k - layer.shared
    scores = torch.rand(tokens, local * layer.ep, generator=random)
    scores[0, :local][scores[0, :local].argmax()] = 1  # a launch with no work would rank nothing
    routed = scores.topk(top_k).indices
    shared = torch.arange(local, layer.experts).expand(tokens, -1)
    chosen = torch.cat([routed.where(routed < local, ELSEWHERE), shared], 1)
    sizes = (tokens, layer.hidden), (tokens * layer.top_k, layer.width)
    first, second = (_random(size, layer, fp8, device, is_weight=False) for size in sizes)
    routing_weights = 0.25 + torch.rand(chosen.shape, generator=random)
    return MoeOperands(
        layer, (first, second), weights, chosen.int().to(device), routing_weights.to(device)
    )


def linear_operands(layer: Linear, tokens: int, fp8: Any, device: str) -> LinearOperands:
    activations = _random((tokens, layer.k), layer, fp8, device, is_weight=False)
    return LinearOperands(layer, activations, _random((layer.n, layer.k), layer, fp8, device))


def sort_slots(chosen: Tensor, tile_m: int, capacity: int, keep_elsewhere: bool) -> SortedSlots:
    """Sort the slots into `capacity` rows. A row of padding holds the number of slots."""
    experts = chosen.flatten().cpu()
    order = experts.argsort(stable=True)
    order = order if keep_elsewhere else order[experts[order] != ELSEWHERE]
    present, counts = experts[order].unique_consecutive(return_counts=True)
    tiles = (counts + tile_m - 1) // tile_m
    padding = tiles * tile_m - counts
    rows = torch.arange(len(order)) + (padding.cumsum(0) - padding).repeat_interleave(counts)
    slots = torch.full((capacity,), len(experts))
    slots[rows] = order
    tile_experts = torch.full((ceil_div(capacity, tile_m),), ELSEWHERE)
    tile_experts[: tiles.sum()] = present.repeat_interleave(tiles)
    parts = slots, tile_experts, tiles.sum().reshape(1) * tile_m
    return SortedSlots(*(part.int().to(chosen.device) for part in parts))


@lru_cache(maxsize=1)  # gigabytes, which all of a layer's token counts share
def _layer_tensors(
    layer: Experts, fp8: Any, device: str
) -> tuple[tuple[Scaled, Scaled], dict[int, MoeOperands]]:
    """Return a layer's weights, and a place for its operands by token count."""
    up = _random((layer.experts, 2 * layer.width, layer.hidden), layer, fp8, device)
    down = _random((layer.experts, layer.hidden, layer.width), layer, fp8, device)
    return (up, down), {}


def _random(
    size: tuple[int, ...], layer: Layer, fp8: Any, device: str, is_weight: bool = True
) -> Scaled:
    """Return normal values. Their scales differ enough for a misplaced one to fail the check."""
    *stack, rows, columns = size
    values = torch.empty(size, dtype=TORCH_DTYPES.get(layer.dtype, fp8), device=device)
    for matrix in values.reshape(-1, rows, columns):  # one at a time, to bound the memory
        matrix.copy_(torch.randn(rows, columns, device=device))
    if layer.scaling == "none":
        return Scaled(values)
    side = layer.block if isinstance(layer, Experts) else SCALE_BLOCK
    blocks = {"tensor": (rows, columns), "rowwise": (1, columns)}
    block = blocks.get(layer.scaling, (side if is_weight else 1, side))
    counts = ceil_div(rows, block[0]), ceil_div(columns, block[1])
    return Scaled(values, (0.25 + torch.rand(*stack, *counts, device=device)) / 4, block)
