"""What is still open to choose today, for one op."""

from collections import defaultdict
from collections.abc import Iterable

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.builds import BuildCap
from tilewright.sampling.daily.history import History
from tilewright.sampling.daily.space import Choice, Space, Weights


class Stock:
    def __init__(
        self, space: Space, history: History, cap: BuildCap, planned: Iterable[Instance] = ()
    ) -> None:
        self.space, self.history, self.cap = space, history, cap
        self._planned: dict[Problem, set[tuple[str, str]]] = defaultdict(set)
        for instance in planned:
            choice = Choice(instance.family, instance.config)
            cap.admit(instance.problem.variant, choice)
            self._planned[instance.problem].add(choice.key)

    def open(self, problem: Problem, repeats: bool = False) -> list[Choice]:
        """Offers that are not planned today and were never timed.

        With `repeats`, those timed on other days too, the longest ago first.
        """
        if not (repeats or self.space.tunable) and self.history.count(problem):
            return []  # its one instance; this keeps a search of 150,000 FFTs quick
        days, variant = self.history.days(problem), problem.variant
        barred = self._planned.get(problem, set()) | (set() if repeats else days.keys())
        choices = [
            choice
            for choice in self.space.offers(problem)
            if not (barred and choice.key in barred) and self.cap.allows(variant, choice)
        ]
        return sorted(choices, key=lambda c: days.get(c.key, 0)) if repeats and days else choices

    def capacity(self, weights: Weights, enough: int) -> int:
        """How many instances these problems still offer, counted no further than `enough`."""
        total = 0
        for problem in weights:
            if total >= enough:
                break
            total += len(self.open(problem, repeats=True))
        return min(total, enough)

    def take(self, problem: Problem, choices: Iterable[Choice], most: int) -> list[Instance]:
        """Plan the first `most` of `choices` that are new today and within the cap on builds."""
        planned, taken = self._planned[problem], list[Instance]()
        for choice in choices:
            if len(taken) >= most:
                break
            if choice.key not in planned and self.cap.admit(problem.variant, choice):
                planned.add(choice.key)
                taken.append(Instance(problem, *choice))
        return taken

    def timeable(self, problem: Problem, picks: Iterable[Choice]) -> list[Choice]:
        """A pick may lie off the sampled levels. A device can time it; a recorded table cannot."""
        if not self.space.closed:
            return [pick for pick in picks if self.space.accepts(problem, pick)]
        offered = set(self.space.offers(problem))
        return [pick for pick in picks if pick in offered]
