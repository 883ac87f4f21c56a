"""The shapes that a policy is distilled on."""

import numpy as np

from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.learner.features import is_turned
from tilewright.learning.model import Model

# How far each size moves, as a standard deviation in doublings, and the share of shapes that do
# so. The far ones fill the gaps between suites, and teach the leaves at the edge to extrapolate.
_MOVES = {0.5: 0.8, 1.5: 0.15, 3.0: 0.05}
_UNMOVED_SHARE = 0.3  # of sizes: a model's widths recur exactly, with other numbers of tokens
_LARGEST = 2**40


def known_shapes(model: Model, variant: Variant) -> list[Shape]:
    """Every trained problem's shape, as `variant` would state the same work."""
    return [
        shape if is_turned(other) == is_turned(variant) else shape._replace(m=shape.n, n=shape.m)
        for shape, other in ((problem.shape, problem.variant) for problem in model.problems)
    ]


def made_up_shapes(model: Model, variant: Variant, count: int) -> list[Shape]:
    """Half of them near the variant's own problems, and half near any of the family's."""
    rng = np.random.default_rng(0)
    ours = [problem.shape for problem in model.problems if problem.variant == variant]
    pools = (np.array(pool).clip(max=_LARGEST) for pool in (ours, known_shapes(model, variant)))
    sizes = np.where(rng.random((count, 1)) < 0.5, *(rng.choice(pool, count) for pool in pools))

    moves = rng.choice(list(_MOVES), (count, 1), p=list(_MOVES.values()))
    doublings = rng.normal(0, moves, sizes.shape) * (rng.random(sizes.shape) > _UNMOVED_SHARE)
    doublings[sizes[:, 3] == 1, 3] = 0
    grain = np.gcd(sizes, [64, 64, 64, 1])  # alignment changes a kernel's speed, so it is kept
    moved = grain * np.maximum(1, np.round(sizes / grain * 2**doublings)).astype(np.int64)
    return [Shape(*row) for row in moved.tolist()]
