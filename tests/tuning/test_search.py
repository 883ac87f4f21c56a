"""The rounds in which the decorator times a shortlist."""

import math

from tilewright.core.instances import Config
from tilewright.tuning.search import ConfigSearch, RoundResult, round_sizes

CONFIGS = [Config.of({"a": a, "b": b}) for a in range(8) for b in range(6)]


def search(cost, *, compiles=False):
    """Return the times that were found, and each round's batch."""
    found, batches = {}, []

    def time(batch, is_last):
        batches.append(batch)
        ready = batch[:-3] if compiles and not is_last else batch
        found.update(times := {config: cost(**config.axes) for config in ready})
        return RoundResult(times, compiles)

    ConfigSearch(CONFIGS, None).run(round_sizes(len(CONFIGS), 0, has_guesses=False), [], time)
    return found, batches


def test_configs_that_are_slow_to_compile_join_the_next_round():
    found, batches = search(lambda a, b: 15 + abs(a - 5) + abs(b - 2), compiles=True)
    assert [len(batch) for batch in batches[:2]] == [12, 15] and batches[1][:3] == batches[0][-3:]
    assert found.keys() == set().union(*batches) and min(found.values()) == 15


def test_rounds_go_on_until_a_config_works():
    for working in CONFIGS[::7]:
        found, _ = search(lambda own=working, **axes: 1 if axes == own.axes else math.inf)
        assert found[working] == 1
