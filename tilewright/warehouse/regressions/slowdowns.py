"""The verdict on one series whose newest point is slow."""

import math
import statistics
from itertools import pairwise, takewhile

from tilewright.warehouse.regressions.baselines import MIN_EFFECT, Baselines, TickWindows
from tilewright.warehouse.regressions.events import EventState, SeriesEvent

_SUSPECT = 3.5  # standard errors
_AGREEMENT, _LEAST_AGREEMENT = 3 * math.sqrt(2), 0.01  # times the noise
_LASTING = 4  # points in a row that are no spikes, however unlike


def _check_slow_series(
    windows: TickWindows, baselines: Baselines, series: int, start: int, shift: SeriesEvent | None
) -> SeriesEvent | None:
    """A suspect or a finding, if the series is slower than `shift`, the device's, explains."""
    points, row = windows.points, int(windows.rows[series])
    first = row - int((windows.earlier_ticks[series] >= start).sum())
    level, noise = float(baselines.level[series]), float(baselines.noise[series])
    excess = points.time[first : row + 1] - level
    effect = MIN_EFFECT
    if shift:
        excess -= shift.size * (points.tick[first : row + 1] >= shift.onset)
        effect = max(effect, 4 * shift.spread)
    now = float(excess[-1])
    if now < effect:
        return None

    # The slowdown began where the points last rose past half of it. The first point is its floor.
    half = (min(now, excess[-2]) if excess[-2] >= effect else now) / 2
    run = list(takewhile(lambda size: size > half, excess[:0:-1].tolist()))[::-1]
    tolerance = max(_AGREEMENT * noise, _LEAST_AGREEMENT)
    onset = row + 1 - len(run)
    before, version, following = (points.versions[min(onset + i, row)] for i in (-1, 0, 1))
    if len(run) > 1 and run[0] > run[1] + tolerance and before == version != following:
        run, onset, before, version = run[1:], onset + 1, version, following  # a spike on its eve

    timings = len(run) + int(points.repeated[row])
    size = statistics.median(run)
    agree = any(high - low <= tolerance for low, high in pairwise(sorted(run)))
    is_confirmed = (
        timings >= 2
        and statistics.median_low(run) >= effect
        and size > baselines.critical(series) * baselines.error(series, timings)
        and (agree or points.repeated[row] or len(run) >= _LASTING or not baselines.is_spiky)
        and (baselines.count[series] > 1 or (before != version and not baselines.has_dips))
    )
    if not is_confirmed and now < _SUSPECT * baselines.error(series, 1):
        return None
    return SeriesEvent(
        kind="problem" if points.is_problem[row] else "instance",
        subject=int(points.subject[row]),
        method=points.method,
        raised=windows.tick,
        as_of=windows.tick,
        state=EventState.OPEN if is_confirmed else EventState.WAITING,
        onset=int(points.tick[onset]),
        row_id=points.row_ids[row],
        version=version,
        last_good=int(points.tick[onset - 1]),
        last_good_version=before,
        baseline=level,
        sizes=tuple(run),
        bar=min(size / 2, max(MIN_EFFECT, 2 * noise)),
        muted=bool(points.muted[onset]),
    )
