"""The points of one tick, each with the points of its series that came before it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

WINDOW = 30

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Points:
    """The points of one device and method. Those that are only history have no `row_id`."""

    def __init__(self, frame: pl.DataFrame, method: str | None) -> None:
        self.method = method
        frame = frame.filter(pl.col("subject").is_duplicated()).sort("subject", "tick")
        self.frame = frame
        self.subject = frame["subject"].to_numpy()
        self.tick = frame["tick"].to_numpy()
        self.time = np.log(frame["time_us"].to_numpy())
        self.muted = frame["muted"].to_numpy()
        self.repeated = frame["repeated"].fill_null(False).to_numpy()
        self.is_problem = frame["leader"].is_not_null().to_numpy()
        self.family = frame["family"].rank("dense").fill_null(0).to_numpy()
        self.versions, self.row_ids = frame["version"], frame["row_id"]

    def windows(self) -> Iterator["Windows"]:
        """Oldest first. A series' first point is not judged, so it is left out."""
        position = np.arange(len(self.subject))
        depth = position - np.searchsorted(self.subject, self.subject)
        judged = position[(depth > 0) & self.row_ids.is_not_null().to_numpy()]
        judged = judged[np.argsort(self.tick[judged], kind="stable")]
        ticks, starts = np.unique(self.tick[judged], return_index=True)
        back = np.arange(WINDOW, 0, -1)
        for tick, rows in zip(ticks.tolist(), np.split(judged, starts[1:]), strict=False):
            exists = back <= depth[rows, None]
            earlier = np.where(exists, rows[:, None] - back, 0)
            yield Windows(
                self,
                tick,
                rows,
                dict(zip(self.subject[rows].tolist(), range(len(rows)), strict=True)),
                self.time[rows],
                np.where(exists, self.time[earlier], np.nan),
                np.where(exists, self.tick[earlier], -1),
            )


@dataclass(frozen=True)
class Windows:
    points: Points
    tick: int
    rows: Ints  # in `points`
    index: dict[int, int]  # a series' place in these arrays
    now: Floats
    earlier: Floats  # a row for each series, newest last, NaN where it had not begun
    earlier_ticks: Ints


def quantile(values: Floats, share: float) -> Floats:
    """Of each row's numbers, rounding down to one of them. NaN for a row that has none."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    chosen: Floats = np.sort(values, axis=1)[np.arange(len(values)), (share * last).astype(int)]
    return chosen
