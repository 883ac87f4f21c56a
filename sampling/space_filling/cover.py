"""Second stage: reach the levels that the scatter missed."""

import numpy as np

from tilewright.sampling.space_filling.selection import Selection
from tilewright.sampling.space_filling.strata import Strata


def cover(chosen: Selection, strata: Strata, budget: int) -> None:
    """Add the row in the most empty strata, the farthest on a tie, until none is empty.

    Once the budget is spent, rows that no stratum depends on give up their places.
    """
    empty = strata.tally(chosen.rows) == 0
    if not empty.any():
        return
    gains = empty[strata.of_rows].sum(axis=0, dtype=np.int16)
    while empty.any() and (len(chosen) < budget or _drop_spare_row(chosen, strata)):
        row = chosen.farthest(among=gains == gains.max())
        chosen.add(row)
        gains -= strata.shared(row, empty)
        empty[strata.of_rows[:, row]] = False


def _drop_spare_row(chosen: Selection, strata: Strata) -> bool:
    company = strata.tally(chosen.rows)[strata.of_rows[:, chosen.rows]]
    spare = chosen.rows[(company > 1).all(axis=0)]
    if len(spare):
        chosen.remove(spare[chosen.gaps[spare].argmin()])
    return len(spare) > 0
