"""A tier with no budget says how large it is before it starts."""

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.sampling.budget import exceeds_memory, rough_time_us
from tilewright.workflows.daily.run import DailyRun

_LAUNCHES = 8  # for one instance, on average, each slower than the best
_OVERHEAD_US = 2_000.0
_MAX_INSTANCES = 10_000_000  # a round is held in memory
_DAY_S = 86_400


def approve_sweep(day: DailyRun, yes: bool) -> None:
    if day.spec.budget is not None:
        return
    instances, seconds = 0, 0.0
    for op, space in day.search_space.spaces.items():
        count, micros = 0, 0.0
        for problem in space.weights:
            configs = len(space.candidates(problem))
            launch_us = (
                0 if exceeds_memory(problem, day.target) else rough_time_us(problem, day.target)
            )
            count += configs
            micros += configs * (_LAUNCHES * launch_us + _OVERHEAD_US)
        timed = min(count, day.spec.op_caps.get(op, count))
        instances += timed
        seconds += micros / 1e6 * timed / count
    size = f"{instances:,} instances, which should take roughly {_rough_duration(seconds)} plus compiling"
    log.info(f"The {day.spec.tier} tier on {day.target.name} is {size}.")
    if instances > _MAX_INSTANCES:
        raise TilewrightError("That is too many for one run. Narrow it with --suite or --op.")
    if seconds > _DAY_S and not yes:
        raise TilewrightError("That is over a day. Add --yes, or narrow it with --suite or --op.")
    log.info("Listing them all in the manifest, which takes about a minute for each million.")


def _rough_duration(seconds: float) -> str:
    units = (("days", _DAY_S), ("hours", 3600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{max(seconds / length, 2):,.0f} {name}"
