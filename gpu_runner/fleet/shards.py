"""Cuts a plan into the pieces that workers take."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.core.families.base import ceil_div
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem

_USUAL_MOST = 10_000  # instances: a message of about 2 MB


@dataclass
class Shard:
    instances: list[Instance]
    losses: int = 0  # how often a worker took it and fell silent


def split(instances: Sequence[Instance], count: int) -> list[Shard]:
    """About `count` shards of like size.

    A problem's instances stay together: they share a reference, and are ranked against each
    other, which is only fair on one device.
    """
    by_problem: dict[Problem, list[Instance]] = defaultdict(list)
    for instance in instances:
        by_problem[instance.problem].append(instance)
    count = min(max(count, ceil_div(len(instances), _USUAL_MOST)), len(by_problem))
    shards = [Shard([]) for _ in range(count)]
    sizes = [(0, position) for position in range(count)]
    for group in sorted(by_problem.values(), key=len, reverse=True):
        size, position = sizes[0]
        shards[position].instances += group
        heapq.heapreplace(sizes, (size + len(group), position))
    return shards
