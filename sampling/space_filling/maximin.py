"""Third stage: fill the widest holes, then move the most crowded rows into those that remain."""

import numpy as np

from tilewright.sampling.space_filling.selection import Selection
from tilewright.sampling.space_filling.strata import Strata


def fill(chosen: Selection, budget: int) -> None:
    while len(chosen) < budget:
        chosen.add(chosen.farthest())


def exchange(chosen: Selection, strata: Strata) -> None:
    """Move rows until no two are closer than the widest hole is wide, emptying no stratum."""
    tally = strata.tally(chosen.rows)
    stuck = np.zeros(chosen.space.size, np.bool_)
    # Every move is a gain, so the loop would end anyway; the limit only bounds its time.
    for _ in range(len(chosen)):
        movable = chosen.rows[~stuck[chosen.rows]]
        crowded = movable[chosen.gaps[movable].argmin()]
        if chosen.gaps[crowded] >= chosen.gaps[chosen.farthest()]:
            return
        chosen.remove(crowded)
        tally[strata.of_rows[:, crowded]] -= 1
        refills = strata.shared(crowded, tally == 0)
        row = chosen.farthest(among=refills == refills[crowded])
        if chosen.gaps[row] <= chosen.gaps[crowded]:
            row = crowded
            stuck[row] = True
        chosen.add(row)
        tally[strata.of_rows[:, row]] += 1
