"""First stage: an even scatter that differs from seed to seed."""

import numpy as np

from tilewright.sampling.space_filling.selection import Selection


def scatter(chosen: Selection, count: int, rng: np.random.Generator) -> None:
    """Add the rows nearest to the first `count` points of a scrambled Sobol sequence."""
    from scipy.stats import qmc  # slow to import

    positions = chosen.space.positions
    # Enough to tell all rows apart: scrambling SciPy's 30 bits would slow a small sample down.
    bits = chosen.space.size.bit_length() + 2
    sequence = qmc.Sobol(len(positions), bits=bits, rng=rng)
    draws = sequence.random_base2((count - 1).bit_length())[:count]
    # Equal odds for each level: rounding to the nearest value would starve the ends of an axis,
    # and the small sizes of one that doubles.
    columns = [
        axis[(draw * len(axis)).astype(np.intp)]
        for axis, draw in zip(positions, draws.T, strict=True)
    ]
    for point in np.column_stack(columns):
        chosen.add(chosen.nearest(point))
