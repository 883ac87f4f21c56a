"""AITER's tuned CSV, for families imported from it: measured winners, and the policy between."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape
from tilewright.core.status import Status
from tilewright.exports import approximation
from tilewright.exports.aiter_rows import Choice, file_family, kernel_cells, key_cells
from tilewright.exports.names import identifier
from tilewright.exports.rendered import Rendered, stamp_text
from tilewright.learning.scoring import Measured, measured_by_problem
from tilewright.learning.timings import Timings
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

_PADDED_MS = [2**exponent for exponent in range(21)]  # AITER's last try is the next power of two
_NO_SCORE = (
    "A table's own efficiency cannot be measured, as it holds the winners that would score it"
)


@dataclass(frozen=True)
class _File:
    policies: list[VariantPolicy]
    rows: dict[tuple[object, ...], dict[str, object]]  # by key: AITER refuses a repeated one


def applies(heuristic: PolicySet) -> bool:
    return all(
        {"kernel_name", "split_as"} <= set(kernel.axes) and {"kernel_id", "solidx"} & {*kernel.axes}
        for policy in heuristic.policies.values()
        for kernel in policy.kernels
    )


def render(heuristic: PolicySet, timings: Timings, calls: Mapping[str, float]) -> Rendered:
    """A CSV for each of AITER's families. Its reader takes no comments, so a stamp is beside it."""
    tables: dict[str, _File] = defaultdict(lambda: _File([], {}))
    for policy in heuristic.policies.values():
        family = file_family(policy.variant, policy.kernels[0])
        is_renamed = not f"aiter_{family}".startswith(heuristic.family)
        table = tables[f"{identifier(heuristic.family)}_" * is_renamed + f"{family}_tuned_gemm"]
        table.policies.append(policy)
        for choice in sorted(_choices(heuristic, policy, timings, calls), key=_by_weights):
            key = key_cells(choice, heuristic.target)
            table.rows.setdefault(tuple(key.values()), key | kernel_cells(choice))

    files, summaries = {}, []
    for stem, table in tables.items():
        rows = list(table.rows.values())
        guessed = sum(row["us"] is None for row in rows)
        summary = (
            f"{len(rows) - guessed:,} rows are measured winners, and {guessed:,} are picks that "
            f"were not timed, with no us. {_NO_SCORE}"
        )
        kernels = (f"{row['kernelName']} with splitK {row['splitK']}" for row in rows)
        files[f"{stem}.csv"] = _csv(rows)
        files[f"{stem}.stamp.txt"] = stamp_text(heuristic, table.policies, [summary], kernels)
        summaries.append(f"{stem}.csv: {summary}.")
    return Rendered(files, "\n".join(summaries))


def _by_weights(choice: Choice) -> tuple[int, ...]:
    m, n, k, batch = choice.shape
    return batch, n, k, m


def _choices(
    heuristic: PolicySet, policy: VariantPolicy, timings: Timings, calls: Mapping[str, float]
) -> Iterator[Choice]:
    measured = _usable_timings(heuristic, policy, timings)
    winners = {shape: min(times, key=times.__getitem__) for shape, times in measured.items()}
    by_weights: dict[Shape, list[Shape]] = defaultdict(list)
    for shape, winner in winners.items():
        by_weights[shape._replace(m=1)].append(shape)
        yield Choice(policy.variant, shape, winner, measured[shape][winner])

    padded = (
        weights._replace(m=m)
        for weights, shapes in by_weights.items()
        for m in _PADDED_MS
        if min(shapes).m < m < 2 * max(shapes).m
    )
    called = approximation.known_shapes(timings, calls, policy.variant)
    everywhere = dict.fromkeys(config for times in measured.values() for config in times)
    for shape in {*padded, *called} - winners.keys():
        # Most of AITER's kernels do not pad N or K, so one must have run on these, or fit them.
        alike = by_weights.get(shape._replace(m=1), [])
        safe = dict.fromkeys(config for other in alike for config in measured[other])
        known = approximation.catalogue(safe or (c for c in everywhere if _fits(c, shape)), None)
        picks = approximation.existing(policy.rank(shape), shape, known)
        nearest = sorted(alike, key=lambda other: max(other.m / shape.m, shape.m / other.m))
        for config in (picks or [winners[other] for other in nearest])[:1]:
            yield Choice(policy.variant, shape, config, None)


def _fits(config: Config, shape: Shape) -> bool:
    _, tile_n, tile_k = config.tile
    return shape.n % tile_n == 0 and shape.k % (tile_k * config.split_k) == 0


def _usable_timings(
    heuristic: PolicySet, policy: VariantPolicy, timings: Timings
) -> dict[Shape, Measured]:
    """Audit problems too: this table is never scored, and without them it would lose winners."""
    failed = timings.failures.filter(pl.col("status") == Status.WRONG.value)
    wrong = {
        parse_config(config).kernel
        for problem, config in failed.select("problem", "config").iter_rows()
        if parse_problem(problem).variant == policy.variant
    }
    limits, kernels = heuristic.limits, set(policy.kernels)

    def is_usable(config: Config) -> bool:
        return (
            config.kernel not in wrong
            and config.split_k <= (limits.max_split_k or config.split_k)
            and (not limits.max_configs or config.kernel in kernels)
        )

    everything = measured_by_problem(pl.concat([timings.training, timings.audit]))
    return {
        problem.shape: usable
        for problem, times in everything.items()
        if problem.variant == policy.variant
        if (usable := {config: time for config, time in times.items() if is_usable(config)})
    }


def _csv(rows: list[dict[str, object]]) -> str:
    def guarded(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return re.sub(r"^(?=[=+\-@])", "'", cell) if isinstance(cell, str) else cell

    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: guarded(cell) for name, cell in row.items()} for row in rows)
    return text.getvalue()
