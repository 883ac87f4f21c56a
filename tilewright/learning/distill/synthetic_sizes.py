"""Draws the sizes on which a policy learns from the model: those that a user is likely to ask."""

import numpy as np

from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.learner.gemm_features import is_column_major
from tilewright.learning.model import Model
from tilewright.learning.timings import Indices

# How far each size moves, as a standard deviation in doublings, and the share of problems that do
# so. The far ones fill the gaps between suites, and teach the leaves at the edge to extrapolate.
_JITTER_SHARES = {0.5: 0.55, 1.2: 0.4, 3.0: 0.05}
_SPARSE_PROBLEMS = 150  # more than this leave smaller gaps, so sizes move less and mix less
_UNMOVED_SHARE = 0.3  # of sizes: a network's widths recur exactly, with other token counts
_MIXED_SHARE = 0.3  # of problems take one size from another, since users ask for new combinations
_SNAPPED_SHARE = 0.6  # of the sizes that start from a recurring value, such as a power of two
_FEW_VALUES, _FEW_VALUES_SNAPPED_SHARE = 8, 0.9  # such as a head size
_KEPT_ALIGNMENT = 64  # alignment changes a kernel's speed
_MAX_SIZE = 2**48


def trained_sizes(model: Model, variant: Variant) -> Indices:
    """Return the sizes of each training problem of the family, as `variant` would state them.

    A GEMM is transposed where its C has the other layout.
    """
    rows = []
    for problem in model.problems:
        if variant.has_shape and is_column_major(problem.variant) != is_column_major(variant):
            rows.append([*Shape(*problem.sizes)._replace(m=problem.sizes[1], n=problem.sizes[0])])
        elif set(problem.variant.dims) == set(variant.dims):
            rows.append([problem.dims[name] for name in variant.dims])
    return np.array(rows, np.int64)


def own_sizes(model: Model, variant: Variant) -> Indices:
    """Return the sizes of the variant's own training problems."""
    return np.array([p.sizes for p in model.problems if p.variant == variant], np.int64)


def synthetic_sizes(model: Model, variant: Variant, count: int) -> Indices:
    """Return random sizes: half near the variant's problems, half near any of the family's."""
    rng, known = np.random.default_rng(0), trained_sizes(model, variant).clip(max=_MAX_SIZE)
    own = own_sizes(model, variant).clip(max=_MAX_SIZE)
    starts = np.where(
        rng.random((count, 1)) < 0.5, rng.choice(own, count), rng.choice(known, count)
    )
    reach = min(1.0, _SPARSE_PROBLEMS / len(own)) ** 0.5
    mixed = np.flatnonzero(rng.random(count) < _MIXED_SHARE * reach**2)
    if changed := 3 if variant.has_shape else starts.shape[1]:  # a batch stays with its m and n
        dims = rng.integers(changed, size=len(mixed))
        starts[mixed, dims] = starts[rng.integers(count, size=len(mixed)), dims]

    deviations = rng.choice(list(_JITTER_SHARES), (count, 1), p=list(_JITTER_SHARES.values()))
    moves = rng.normal(0, reach * deviations, starts.shape)
    moves *= rng.random(starts.shape) > _UNMOVED_SHARE
    wanted = (starts * 2**moves).clip(max=_MAX_SIZE)
    alignment = np.gcd(starts, _KEPT_ALIGNMENT)
    if variant.has_shape:  # a batch count has no alignment, and a plain GEMM stays one
        wanted[starts[:, 3] == 1, 3] = alignment[:, 3] = 1
    sizes: Indices = alignment * np.maximum(1, np.round(wanted / alignment)).astype(np.int64)

    for dim, column in enumerate(known.T):
        values, counts = np.unique(column, return_counts=True)
        share = _FEW_VALUES_SNAPPED_SHARE if len(values) <= _FEW_VALUES else _SNAPPED_SHARE
        snapped = np.isin(starts[:, dim], values[counts > 2]) & (rng.random(count) < share)
        midpoints = np.sqrt(values[1:] * values[:-1].astype(float))
        sizes[snapped, dim] = values[np.searchsorted(midpoints, wanted[snapped, dim])]
    return sizes
