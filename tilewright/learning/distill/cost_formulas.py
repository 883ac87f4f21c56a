"""Fits the cost formulas of one leaf's candidates.

No weight is negative, so a cost only grows with the work, however far a size is out of range.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.candidates import nominal_tile
from tilewright.learning.distill.shortlist import ILLEGAL_LOSS
from tilewright.learning.timings import Bools, Floats
from tilewright.policy import runtime

_SHARPNESS = (50.0, 200.0)  # turns costs over the best time into odds of being picked; it rises
_LEARNING_RATE = 0.01
_REGULARISATION = 0.5  # towards the regression's weights, against the loss summed over shapes
_RESOLUTION = 1000  # rounding a weight moves a cost by about one part in this many
_MAX_WEIGHT = 2**28  # so that no cost overflows


def cost_terms(shapes: Sequence[Shape], configs: Sequence[Config], cu_count: int) -> Floats:
    """Candidates x shapes x terms: what `arithmetic.costs` multiplies each weight by."""
    m, n, k, batch = np.array([runtime.clamp_sizes(shape) for shape in shapes], float).T
    cuts = np.array([(*nominal_tile(config), config.split_k) for config in configs], float)
    tile_m, tile_n, tile_k, split = cuts.T[:, :, None]
    groups = np.ceil(m / tile_m) * np.ceil(n / tile_n) * batch * split
    steps = np.ceil(groups / cu_count) * np.ceil(k / (tile_k * split))
    terms = np.broadcast_arrays(1, steps, m * n * batch // 256, (m + n) * k * batch // 4096)
    return np.stack(terms, axis=-1).clip(max=runtime.MAX_TERM)


def fit_formulas(terms: Floats, lost: Floats, best_us: Floats, steps: int) -> list[list[int]]:
    """Each candidate's weights, chosen to lose the least time. `lost` is candidates x shapes."""
    allowed = lost < ILLEGAL_LOSS
    care = allowed * (np.exp(-4 * lost) + 0.01)
    # A term is scaled by its size where its candidate is a contender, which is where it matters.
    relative = terms / best_us[:, None]
    scale = np.einsum("cst,cs->ct", relative, care) / (care.sum(axis=1, keepdims=True) + 1e-9)
    scale[scale == 0] = 1
    scaled = relative / scale[:, None, :]

    start = np.array([*map(_initial_weights, scaled, np.exp(lost), care)])
    weights = _refine_weights(start, scaled, lost, allowed, steps) / scale
    weights *= terms.any(axis=1)
    unit = min(_RESOLUTION * scale.max(), _MAX_WEIGHT / max(weights.max(), 1e-30))
    rounded: list[list[int]] = np.round(weights * unit).astype(np.int64).tolist()
    return rounded


def _initial_weights(terms: Floats, slowness: Floats, care: Floats) -> Floats:
    """A start: the formula that best gives the candidate's time."""
    root = np.sqrt(care / (care.sum() + 1e-9))
    # The ridge shares the weight among terms that these shapes cannot tell apart.
    ridge = 0.03 * np.eye(terms.shape[1])
    design = np.vstack([terms * (root / slowness)[:, None], ridge])
    weights: Floats = nnls(design, np.append(root, np.zeros(len(ridge))), maxiter=1000)[0]
    return weights


def _refine_weights(
    start: Floats, terms: Floats, lost: Floats, allowed: Bools, steps: int
) -> Floats:
    """Adam on the expected loss of a pick that is drawn by a softmax of the costs."""
    weights, mean, square = start.copy(), np.zeros_like(start), 0.0
    barred = np.where(allowed, 0, 1e3)
    for step, sharpness in enumerate(np.geomspace(*_SHARPNESS, steps)):
        costs = (terms @ weights[:, :, None])[:, :, 0] + barred
        odds = np.exp(np.maximum(sharpness * (costs.min(axis=0) - costs), -50))
        odds /= odds.sum(axis=0)
        pull = sharpness * odds * ((odds * lost).sum(axis=0) - lost)
        slope = (pull[:, None, :] @ terms)[:, 0, :] + 2 * _REGULARISATION * (weights - start)
        mean += 0.2 * (slope - mean)
        square = square + (slope**2 - square) / min(step + 1, 50)
        weights -= _LEARNING_RATE * (1 - step / steps) * mean / (np.sqrt(square) + 1e-2)
        np.maximum(weights, 0, out=weights)
    return weights
