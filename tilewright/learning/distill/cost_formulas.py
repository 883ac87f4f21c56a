"""Fits the cost formulas of one leaf's candidates.

No weight is negative, so a cost grows with the work even far outside the trained range.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.candidates import tile_and_split_table
from tilewright.learning.distill.shortlist import ILLEGAL_LOSS
from tilewright.learning.timings import Bools, Floats
from tilewright.policy import runtime

_SHARPNESS = (50.0, 200.0)  # the softmax's inverse temperature, at the first and last step
_LEARNING_RATE = 0.01
_REGULARISATION = 0.5  # an L2 pull towards the initial weights; the loss is summed over shapes
_RESOLUTION = 1000  # rounding a weight moves a cost by about one part in this many
_MAX_WEIGHT = 2**28  # so that no cost overflows


def cost_terms(shapes: Sequence[Shape], configs: Sequence[Config], cu_count: int) -> Floats:
    """Return candidates x shapes x terms: the values that `runtime.costs` multiplies by weights."""
    m, n, k, batch = np.array([runtime.clamp_sizes(shape) for shape in shapes], float).T
    tile_m, tile_n, tile_k, split = tile_and_split_table(configs).T[:, :, None]
    workgroups = np.ceil(m / tile_m) * np.ceil(n / tile_n) * batch * split
    steps = np.ceil(workgroups / cu_count) * np.ceil(k / (tile_k * split))
    terms = np.broadcast_arrays(1, steps, m * n * batch // 256, (m + n) * k * batch // 4096)
    return np.stack(terms, axis=-1).clip(max=runtime.MAX_TERM)


def fit_formulas(terms: Floats, losses: Floats, best_us: Floats, steps: int) -> list[list[int]]:
    """Return each candidate's integer weights. `losses` is candidates x shapes, in log time."""
    allowed = losses < ILLEGAL_LOSS
    sample_weight = allowed * (np.exp(-4 * losses) + 0.01)
    # Normalise each term by its mean over the shapes for which its candidate is nearly the best.
    relative = terms / best_us[:, None]
    total_weight = sample_weight.sum(axis=1, keepdims=True) + 1e-9
    scale = np.einsum("cst,cs->ct", relative, sample_weight) / total_weight
    scale[scale == 0] = 1
    scaled = relative / scale[:, None, :]

    start = np.array([*map(_initial_weights, scaled, np.exp(losses), sample_weight)])
    weights = _refine_weights(start, scaled, losses, allowed, steps) / scale
    weights *= terms.any(axis=1)
    unit = min(_RESOLUTION * scale.max(), _MAX_WEIGHT / max(weights.max(), 1e-30))
    rounded: list[list[int]] = np.round(weights * unit).astype(np.int64).tolist()
    return rounded


def _initial_weights(terms: Floats, slowness: Floats, sample_weight: Floats) -> Floats:
    """Return the non-negative least-squares fit to one candidate's relative times."""
    root = np.sqrt(sample_weight / (sample_weight.sum() + 1e-9))
    # The ridge shares the weight among terms that these shapes cannot tell apart.
    ridge = 0.03 * np.eye(terms.shape[1])
    design = np.vstack([terms * (root / slowness)[:, None], ridge])
    weights: Floats = nnls(design, np.append(root, np.zeros(len(ridge))), maxiter=1000)[0]
    return weights


def _refine_weights(
    start: Floats, terms: Floats, losses: Floats, allowed: Bools, steps: int
) -> Floats:
    """Minimise, with Adam, the expected loss of a pick drawn from a softmax of the costs."""
    weights, mean, square = start.copy(), np.zeros_like(start), 0.0
    penalty = np.where(allowed, 0, 1e3)
    for step, sharpness in enumerate(np.geomspace(*_SHARPNESS, steps)):
        costs = (terms @ weights[:, :, None])[:, :, 0] + penalty
        probability = np.exp(np.maximum(sharpness * (costs.min(axis=0) - costs), -50))
        probability /= probability.sum(axis=0)
        cost_gradient = sharpness * probability * ((probability * losses).sum(axis=0) - losses)
        gradient = (cost_gradient[:, None, :] @ terms)[:, 0, :]
        gradient += 2 * _REGULARISATION * (weights - start)
        mean += 0.2 * (gradient - mean)
        square = square + (gradient**2 - square) / min(step + 1, 50)
        weights -= _LEARNING_RATE * (1 - step / steps) * mean / (np.sqrt(square) + 1e-2)
        np.maximum(weights, 0, out=weights)
    return weights
