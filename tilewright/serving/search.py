"""Decides what to time so that a server's file can be trusted at every token count."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilewright.core.families import Family
from tilewright.core.instances import Config, Instance
from tilewright.core.log import log
from tilewright.core.ops import parse_problem
from tilewright.core.serving_layers import USUAL_TOKENS, Layer, split_problem
from tilewright.core.status import UNSAFE_STATUSES, Status
from tilewright.core.targets import Target
from tilewright.exports.server_files import times_by_layer
from tilewright.exports.token_ranges import NOISE, LayerTimes
from tilewright.tuning.rounds import run_rounds
from tilewright.tuning.rows import Row, instance_key, row_config

Measure = Callable[[Sequence[Instance], str], list[Row]]  # times each anew, under a label

# Counts between the usual ones keep the gaps narrow, and a chunk of a prefill can have 8,192.
_FURTHER_TOKENS = (3, 6, 12, 80, 160, 192, 320, 384, 640, 768, 1280, 2560, 6144, 8192)
TUNED_TOKENS = tuple(sorted(USUAL_TOKENS + _FURTHER_TOKENS))
# About what one layer takes besides the budget: the baselines, the finalists and the comparison.
FURTHER_TIMINGS = 22 * len(TUNED_TOKENS)

_GUIDED_ROUNDS = 4
_FINALISTS = 3  # of each token count
_EXCHANGES = 2  # rounds in which each count times its neighbours' finalists
_REPEATS = 3  # timings of each finalist, and of each entry of the closing table
# The difference of two medians of three has a deviation of about 0.6 of the usual range of three.
_NOISE_PER_SPREAD, _MIN_NOISE = 1.5, 0.005
_STEPS = 1 + (1 + _GUIDED_ROUNDS) + _EXCHANGES + (_REPEATS - 1)


class LayerSearch:
    """Times one family's layers. Its only state is its rows, so it resumes from `stored` ones."""

    def __init__(
        self,
        family: Family,
        target: Target,
        measure: Measure,
        stored: Iterable[Row] = (),
        token_counts: Sequence[int] = TUNED_TOKENS,
    ) -> None:
        self._family, self._target, self._time = family, target, measure
        self._token_counts, self._step = token_counts, 0
        # What was skipped for a lack of memory may run now.
        self._rows = [row for row in stored if row["status"] != Status.SKIPPED]

    def run(self, layers: Sequence[Layer], budget: int) -> None:
        """Sample `budget` timings for each layer, and then confirm the fastest configs."""
        problems = [layer.problem(n) for layer in layers for n in self._token_counts]
        keys = {problem.key for problem in problems}
        if done := sum(row["problem"] in keys for row in self._rows):
            log.info(f"{self._family.name} resumes, with {done:,} timings in its journal.")
        self._measure("timing the defaults and today's files", self._contenders(layers, count=0))
        known = list(
            {instance_key(row): row for row in self._rows if row["problem"] in keys}.values()
        )
        run_rounds(
            [self._family],
            dict.fromkeys(problems, 1.0),
            self._target,
            budget * len(layers) - len(known),
            lambda round_: self._measure("searching", round_.instances),
            known=known,
            audit=False,
            guided_rounds=_GUIDED_ROUNDS,
        )
        self._step = 2 + _GUIDED_ROUNDS
        # A config serves the counts between two timed ones only if it was timed at both.
        for _ in range(_EXCHANGES):
            self._measure("trying the neighbours' best", self._contenders(layers, reach=1))
        for times in range(2, _REPEATS + 1):
            self._measure("confirming the best", self._contenders(layers), times)

    def _contenders(
        self, layers: Sequence[Layer], count: int = _FINALISTS, reach: int = 0
    ) -> list[Instance]:
        """Return each token count's baselines, and the `count` fastest at those within `reach`."""
        times, barred, instances = self.times(), self.barred(), []
        for layer in layers:
            timed = (times.get(layer, {}).get(tokens, {}) for tokens in self._token_counts)
            best = [
                [c for c in sorted(each, key=each.__getitem__) if (layer, c) not in barred][:count]
                for each in timed
            ]
            for index, tokens in enumerate(self._token_counts):
                problem, near = (
                    layer.problem(tokens),
                    best[max(0, index - reach) : index + reach + 1],
                )
                baselines = self._family.baseline_configs(problem, self._target)
                configs = dict.fromkeys([*baselines, *(c for each in near for c in each)])
                instances += [Instance(problem, self._family.name, config) for config in configs]
        return instances

    def _measure(self, step: str, instances: Iterable[Instance], times: int = 1) -> list[Row]:
        """Time once more each instance that has fewer rows than `times`, and has never failed."""
        self._step += 1
        counts = Counter(map(instance_key, self._rows))
        failed = {instance_key(row) for row in self._rows if row["status"] != Status.OK}
        wanted = [i for i in instances if counts[i.key] < times and i.key not in failed]
        label = f"{self._family.name}, step {self._step} of {_STEPS}, {step}"
        rows = self._time(wanted, label) if wanted else []
        self._rows += rows
        return rows

    def times(self) -> dict[Layer, LayerTimes]:
        """Return the times of every layer that has rows, other models' layers included."""
        timings = (
            (parse_problem(row["problem"]), row_config(row), row["time_us"])
            for row in self._rows
            if row["status"] == Status.OK
        )
        return times_by_layer(timings, self._target)

    def noise(self, layer: Layer) -> float:
        """Return the least gain that counts, from how far the layer's repeated timings differ."""
        keys, repeats = {layer.problem(n).key for n in self._token_counts}, defaultdict(list)
        for row in self._rows:
            if row["problem"] in keys and row["status"] == Status.OK:
                repeats[instance_key(row)].append(row["time_us"])
        latest = [times[-_REPEATS:] for times in repeats.values() if len(times) >= _REPEATS]
        spreads = [max(times) / min(times) - 1 for times in latest]
        return max(_MIN_NOISE, _NOISE_PER_SPREAD * statistics.median(spreads)) if spreads else NOISE

    def barred(self) -> dict[tuple[Layer, Config], Row]:
        """Return a row for each config that gave a wrong answer, crashed or hung on a layer."""
        unsafe = (row for row in self._rows if row["status"] in UNSAFE_STATUSES)
        return {(split_problem(parse_problem(r["problem"]))[0], row_config(r)): r for r in unsafe}


def time_afresh(
    instances: Sequence[Instance], measure: Measure, label: str
) -> dict[Instance, float | Row]:
    """Return each instance's median of new timings, or else the row of its failure.

    The timings that chose a config flatter it, so a comparison never uses them.
    """
    rows = defaultdict(list)
    for repeat in range(1, _REPEATS + 1):
        for row in measure(instances, f"{label}, pass {repeat} of {_REPEATS}"):
            rows[instance_key(row)].append(row)
    found: dict[Instance, float | Row] = {}
    for instance in instances:
        if timed := rows[instance.key]:
            failure = next((row for row in timed if row["status"] != Status.OK), None)
            found[instance] = failure or statistics.median(row["time_us"] for row in timed)
    return found
