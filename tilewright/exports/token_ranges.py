"""Chooses a layer's config for every number of tokens, from its times at some of them.

A server takes its file's nearest key and never returns to its default. So a range of token counts
leaves the default only where the timings show that another config is faster by more than noise.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tilewright.core.instances import Config
from tilewright.core.serving_layers import USUAL_TOKENS

LayerTimes = Mapping[int, Mapping[Config, float]]  # microseconds, by token count and config
ConfigByTokens = Callable[[int], Config]

NOISE = 0.01  # the least gain that single timings can show

_MAX_LOSS = 0.02  # at either end of a gap, in case the time jumps just inside it
_UNEVEN_GAIN = 0.06  # on an H100, a gain of 2% at 4 and at 6 tokens was a loss of 4% at 5
_MAX_GAP = 4  # the ratio of two timed counts beyond which they say nothing of those between
_CELLS_PER_GAP = 4
_REUSE_BONUS = 0.002  # each further config is one more kernel for the server to compile
_MAX_TOKENS = 2**20


@dataclass(frozen=True)
class TokenRanges:
    """A config for every token count. Each applies from its start until the next one's."""

    starts: tuple[int, ...]
    configs: tuple[Config, ...]

    @classmethod
    def of(cls, pieces: Iterable[tuple[int, Config]]) -> Self:
        """Build the ranges from (start, config) pairs in order, joining equal neighbours."""
        runs = [next(run) for _, run in itertools.groupby(pieces, key=lambda piece: piece[1])]
        return cls(tuple(start for start, _ in runs), tuple(config for _, config in runs))

    @classmethod
    def of_rule(cls, rule: ConfigByTokens) -> Self:
        """Find by bisection where a rule of thresholds, such as a server's default, changes."""

        def changes(low: int, high: int) -> Iterator[tuple[int, Config]]:
            if rule(low) == rule(high):
                return
            if high == low + 1:
                yield high, rule(high)
            else:
                yield from changes(low, (low + high) // 2)
                yield from changes((low + high) // 2, high)

        gaps = itertools.pairwise((*USUAL_TOKENS, _MAX_TOKENS))
        return cls.of([(1, rule(1)), *(change for gap in gaps for change in changes(*gap))])

    def __call__(self, tokens: int) -> Config:
        return self.configs[bisect_right(self.starts, tokens) - 1]

    def by_key(self) -> dict[int, Config]:
        """Return keys whose nearest gives every count its config: both ends of each range."""
        ends = (start - 1 for start in self.starts[1:])
        return {key: self(key) for key in sorted({*self.starts, *ends, *USUAL_TOKENS})}


def choose_ranges(
    times: LayerTimes,
    default: TokenRanges,
    is_allowed: Callable[[Config], bool],
    noise: float,
    uneven_below: float,
) -> TokenRanges:
    """Return the fastest config where it beats the default by `noise`, and else the default.

    Below `uneven_below` tokens times jump from count to count, so an untimed one needs more.
    """
    counts = comparable_counts(times, default)
    starts = {*default.starts, *counts, *(count + 1 for count in counts)}
    for low, high in itertools.pairwise(counts):
        shares = (cell / _CELLS_PER_GAP for cell in range(1, _CELLS_PER_GAP))
        starts.update(round(low * (high / low) ** share) for share in shares)
    pieces: dict[int, Config] = {}
    for first, following in itertools.pairwise([*sorted(starts), _MAX_TOKENS + max(starts)]):
        below = max((count for count in counts if count <= first), default=0)
        above = min((count for count in counts if count >= following - 1), default=math.inf)
        pieces[first] = default(first)
        if above <= _MAX_GAP * below:
            ends = below, int(above)
            gains = _gains(times, ends, (first, following - 1), default(first))
            least = max(noise, _UNEVEN_GAIN * (below < above and first < uneven_below))
            better = {c: gain for c, gain in gains.items() if gain > least and is_allowed(c)}
            pieces[first] = _best(better, set(pieces.values())) or default(first)
    return TokenRanges.of(pieces.items())


def comparable_counts(times: LayerTimes, default: ConfigByTokens) -> list[int]:
    """Return the token counts at which the default was timed, in order."""
    return sorted(count for count, timed in times.items() if default(count) in timed)


def _gains(
    times: LayerTimes, ends: tuple[int, int], cell: tuple[int, int], default: Config
) -> dict[Config, float]:
    """Return each config's least gain over the default in a cell, from the timed counts round it.

    Gains are logs of time ratios, interpolated in the log of the token count. Where this default
    was not timed, since the server has another there, it is taken to be as fast as the fastest.
    """
    low, high = (times[end] for end in ends)
    low_us, high_us = (timed.get(default) or min(timed.values()) for timed in (low, high))
    span = math.log(ends[1] / ends[0]) or 1.0
    shares = [math.log(tokens / ends[0]) / span for tokens in cell]
    gains = {}
    for config in filter(high.__contains__, low):
        at_low, at_high = math.log(low_us / low[config]), math.log(high_us / high[config])
        if min(at_low, at_high) >= -_MAX_LOSS:
            gains[config] = min(at_low + share * (at_high - at_low) for share in shares)
    return gains


def _best(gains: Mapping[Config, float], used: Collection[Config]) -> Config | None:
    return max(gains, key=lambda c: (gains[c] + _REUSE_BONUS * (c in used), c.key), default=None)


def agreed_ranges(several: Collection[TokenRanges], default: TokenRanges) -> TokenRanges:
    """Return the configs on which all of `several` agree, and the default where they do not."""
    starts = sorted({start for ranges in (*several, default) for start in ranges.starts})
    picks = ((start, {ranges(start) for ranges in several}) for start in starts)
    return TokenRanges.of((n, found.pop() if len(found) == 1 else default(n)) for n, found in picks)
