"""Tunes a kernel on the arguments of a real call, with the help of its history."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from tilewright.core.instances import Config
from tilewright.core.ops.named import NamedProblem
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.timing import Outcome
from tilewright.policy.policy_file import KernelIdentity
from tilewright.tuning import device, settings
from tilewright.tuning.agreement import TensorRoles
from tilewright.tuning.cache import journal_path, tuning_lock
from tilewright.tuning.history import KernelHistory, distance
from tilewright.tuning.search import ConfigSearch, RoundResult, round_sizes
from tilewright.tuning.trials import Trials, users_benchmarker

_NEAREST_WINNERS = 3
_MAX_WITNESSES = 16  # configs that are launched only to settle a disagreement
_CHECKED_AT_FIRST, _CHECKED_LATER = 16, 4  # configs in the interpreter, which is slow
_UNMOVED_RATIO = 1.15  # a time within this ratio shows that an argument does not matter

_NO_GPU = device.Gpu(DeviceInfo("cpu", "cpu", "cpu", 1, 0, "", "", {}), Target("cpu", "cpu", 1))


class Request(NamedTuple):
    """A call that needs a config."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    problem: NamedProblem  # with `other_dims`
    allowed: Mapping[Config, Any]  # each with its `triton.Config`, in the user's order
    guesses: Sequence[Config]  # a policy's, best first


class Choice(NamedTuple):
    config: Config | None  # None if every config failed
    times_us: Mapping[Config, float] = {}  # what the choice rests on
    was_tuned: bool = False  # whether configs were tried for this call
    timings: int = 0  # how many of those were timed


class OnlineTuner:
    """Tunes one kernel on one device model. Without a GPU, it stores nothing."""

    def __init__(
        self, tuner: Any, kernel: KernelIdentity, gpu: device.Gpu | None, checks_outputs: bool
    ) -> None:
        self._tuner, self._gpu, self._roles = tuner, gpu or _NO_GPU, TensorRoles(checks_outputs)
        journal = journal_path(kernel, gpu.target) if gpu else None
        self.history = KernelHistory(kernel, self._gpu.target, journal, bans_wrong=checks_outputs)
        self._buckets: dict[object, list[NamedProblem]] = {}
        self._met: set[object] = set()  # the buckets for which this process has picked
        self._bucketed = 0  # how many of the history's problems are in `_buckets`
        self._checked: dict[object, Config] = {}  # by bucket, where nothing can be timed

    def bucket(self, problem: NamedProblem) -> tuple[object, tuple[tuple[str, int], ...]]:
        """Return what the problems that share a pick have in common.

        Sizes in `key` must be equal. The others need only round up to the same power of two, so an
        argument that changes on every call is tuned for rarely.
        """
        keys = self._tuner.keys
        sizes = ((d, s if d in keys else (s - 1).bit_length()) for d, s in problem.named_sizes)
        return problem.named_tags, tuple(sizes)

    def is_new_to_process(self, request: Request) -> bool:
        return self.bucket(request.problem) not in self._met

    def note_met(self, request: Request) -> None:
        self._met.add(self.bucket(request.problem))

    def recall(self, request: Request) -> Choice | None:
        """Return the winner that this or any other process found for the call's bucket."""
        return self._recall(request) or self._recall(request, refresh=True)

    def _recall(self, request: Request, *, refresh: bool = False) -> Choice | None:
        if refresh:
            self.history.refresh()
        if self._bucketed < len(self.history.tuned):
            for problem in list(self.history.tuned)[self._bucketed :]:
                self._buckets.setdefault(self.bucket(problem), []).append(problem)
            self._bucketed = len(self.history.tuned)
        bucket = self.bucket(request.problem)
        for problem in sorted(self._buckets.get(bucket, ()), key=request.problem.__ne__):
            if winner := self.history.winner(problem, request.allowed):
                self._report_wrong(problem)
                return Choice(winner, self.history.times(problem))
        return Choice(config) if (config := self._checked.get(bucket)) in request.allowed else None

    def guess(self, request: Request) -> Config | None:
        """Return the most promising config with no trial, if there is anything to go by."""
        candidates = self._candidates(request)
        if guesses := [config for config in request.guesses if config in candidates]:
            return guesses[0]
        near = self.history.nearest_winners(request.problem, candidates, 2 * _NEAREST_WINNERS)
        options = near or candidates
        times_us = self.history.predict_us(request.problem, options) if options else None
        return options[times_us.index(min(times_us))] if times_us else None

    def tune(self, request: Request, *, again: bool) -> Choice:
        """Try configs on copies of the arguments. Unless `again`, another process's result will do.

        Raises Skipped if the copies do not fit in the device's memory.
        """
        # Pending work may be waiting for another rank, which may be about to wait for the lock.
        device.wait_until_idle()
        journal, problem = self.history.journal, request.problem
        with tuning_lock(journal, self.bucket(problem)) if journal else nullcontext():
            if not again and (choice := self.recall(request)):
                return choice
            tuner = self._tuner
            trials = Trials(tuner, request.args, request.kwargs, request.allowed, self._roles)
            with device.freeing_stacks(), trials:
                if not (journal or users_benchmarker(tuner)) and device.is_interpreted(tuner):
                    self._check_only(request, trials)
                elif again or not self._time_is_unmoved(request, trials):
                    self._search(request, trials)
            self.history.record(problem, trials.outcomes, self._gpu.info)
        self._report_wrong(problem)
        winner = self.history.winner(problem, request.allowed)
        timings = sum(outcome.status is Status.OK for outcome in trials.outcomes.values())
        config = winner or self._checked.get(self.bucket(problem))
        return Choice(config, self.history.times(problem), True, timings)

    def _candidates(self, request: Request) -> list[Config]:
        wrong = self.history.wrong_configs(request.problem)
        return [config for config in request.allowed if config not in wrong]

    def _search(self, request: Request, trials: Trials) -> None:
        problem, candidates = request.problem, self._candidates(request)
        known = 0 if problem in self.history.timings else len(self.history.tuned)
        rounds = round_sizes(len(candidates), known, has_guesses=bool(request.guesses))
        if sum(rounds) >= len(candidates):
            trials.time(candidates)
        else:
            search = ConfigSearch(candidates, self.history.predict_us(problem, candidates))
            near = self.history.nearest_winners(problem, candidates, _NEAREST_WINNERS)
            first = [*request.guesses, *near, *self._added_configs(problem, candidates)]
            search.run(rounds, first, partial(_time_round, trials, candidates))
            # Similar configs may all be wrong in one way, so some unlike them get a vote.
            trials.check(search.most_unlike(trials.checked, self._roles.launched))
        self._mark_wrong(trials, candidates)

    def _added_configs(self, problem: NamedProblem, candidates: Sequence[Config]) -> list[Config]:
        """Return the configs that no size has tried, if this size was tuned over another list."""
        if problem not in self.history.timings or problem in self.history.tuned:
            return []
        tried = {config for timings in self.history.timings.values() for config in timings}
        return [config for config in reversed(candidates) if config not in tried]

    def _mark_wrong(self, trials: Trials, candidates: Sequence[Config]) -> None:
        for config, reason in _wrong_configs(trials, candidates).items():
            trials.outcomes[config] = Outcome.failure(Status.WRONG, reason)
        name = self.history.kernel.name
        for tensor, (first, second) in trials.undecided().items():
            settings.warn_once(
                (name, "no majority"),
                f"The configs of {name} disagree on {tensor}, and no result has a majority, so a "
                f"wrong one may be picked. For example, ({first.describe()}) differs from "
                f"({second.describe()}). Give `tilewright.tune` a reference to find out which is "
                "right, or set check_outputs=False if they differ on purpose.",
            )

    def _check_only(self, request: Request, trials: Trials) -> None:
        """Compare the outputs of a spread of configs, and keep the first that is not outvoted."""
        distinct: dict[str, Config] = {}
        for config in self._candidates(request):  # the interpreter has no warps or stages
            distinct.setdefault(repr(request.allowed[config].kwargs), config)
        candidates = list(distinct.values())
        count = _CHECKED_LATER if self._checked else _CHECKED_AT_FIRST
        first = [*request.guesses[:1], *candidates[:1]]
        trials.check(ConfigSearch(candidates, None).propose(count, first) if candidates else ())
        self._mark_wrong(trials, candidates)
        if sound := [config for config in trials.checked if config not in trials.outcomes]:
            self._checked[self.bucket(request.problem)] = sound[0]

    def _time_is_unmoved(self, request: Request, trials: Trials) -> bool:
        """Return whether a tuned problem differs only in arguments that leave the time as it is.

        Timing that problem's winner alone shows this. It spares a search for a seed or a counter.
        """
        problem, history = request.problem, self.history
        bucket, shapes = self.bucket(problem)[1], _shape_sizes(request)

        def is_anchor(other: NamedProblem) -> bool:
            if other.variant != problem.variant or len(history.timings[other]) < 2:
                return False
            changed = [name for name, _ in set(bucket) - set(self.bucket(other)[1])]
            return not any(n in self._tuner.keys or problem.dims[n] in shapes for n in changed)

        anchors = filter(is_anchor, history.tuned)
        anchor = min(anchors, key=lambda other: distance(problem, other), default=None)
        if not anchor or not (winner := history.winner(anchor, request.allowed)):
            return False
        ratio = trials.time([winner])[0] / history.times(anchor)[winner]
        return 1 / _UNMOVED_RATIO <= ratio <= _UNMOVED_RATIO

    def _report_wrong(self, problem: NamedProblem) -> None:
        name = self.history.kernel.name
        for config, reason in self.history.wrong_configs(problem).items():
            settings.warn_once(
                (name, config),
                f"{name} gives a wrong result with {config.describe()}: {reason}. That "
                "config will not be picked.",
            )


def _shape_sizes(request: Request) -> Collection[int]:
    """Return the values that a size would have if it described one of the call's tensors."""
    shapes = [getattr(x, "shape", ()) for x in (*request.args, *request.kwargs.values())]
    return {request.problem.sizes[-1], *(n for s in shapes for n in (*s, math.prod(s)))}


def _time_round(
    trials: Trials, candidates: Sequence[Config], batch: list[Config], is_last: bool
) -> RoundResult:
    builds = trials.builds
    ready = trials.compile(batch, wait_for_all=is_last)
    times_us = dict(zip(ready, trials.time(ready), strict=True))
    wrong = dict.fromkeys(times_us.keys() & _wrong_configs(trials, candidates), math.inf)
    return RoundResult(times_us | wrong, trials.builds > builds)


def _wrong_configs(trials: Trials, candidates: Sequence[Config]) -> Mapping[Config, str]:
    """Return the outvoted configs. On a disagreement, first give each axis's every value a vote."""
    if not trials.is_split:
        return {}
    seen = {item for config in trials.checked for item in config.items}
    usual, witnesses = set(trials.checked[0].items), []
    for config in sorted(candidates, key=lambda config: len(set(config.items) - usual)):
        if not seen.issuperset(config.items):
            seen.update(config.items)
            witnesses.append(config)
    trials.check(witnesses[:_MAX_WITNESSES])
    return trials.wrong_configs()
