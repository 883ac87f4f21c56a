"""Searches one kernel's configs within a function, and fits and scores its policies."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.status import UNSAFE_STATUSES, Status
from tilewright.gpu_runner.autotuned.cases import AutotunedProvider
from tilewright.gpu_runner.torch_timing import HOST_BOUND_METHOD
from tilewright.learning.evaluation.scoring import (
    ConfigTimes,
    group_times,
    score_picks,
    widely_timed,
)
from tilewright.learning.model import fit_model
from tilewright.learning.timings import Timing, TimingTable
from tilewright.policy.policy_set import MIN_SCORED_PROBLEMS, PolicySet, Score
from tilewright.sampling.manifest import Round
from tilewright.tuning.fitting import distill_policy_set
from tilewright.tuning.rounds import run_rounds
from tilewright.tuning.rows import Row, instance_key, row_config
from tilewright.tuning.session import Session, describe_failure, nothing_works_error
from tilewright.tuning.warm_start import fit_prior

_PICKS_SHARE, _MIN_TIMED_PICKS = 0.005, 6  # of the budget, kept for the final policy's picks
_MIN_AUDITED_BUDGET = 200  # an audit would take most of a smaller one
_ROUND_NAMES = {"explore": "exploring", "guided": "refining", "audit": "scoring"}
_MAX_LISTED = 8


def search_kernel(
    session: Session, provider: AutotunedProvider, budget: int, seed: int
) -> PolicySet:
    """Spend up to `budget` timings, and return the policies with their held-out score.

    The same arguments draw the same rounds, so a run that was killed finds its rounds in the
    journal and goes on from there.
    """
    family, kernel, problems = provider.family, provider.cases.kernel, list(provider.cases.sizes)
    target, version = session.target, session.device.versions[family.name]
    audit: set[Problem] = {problem for problem in problems if problem.is_audit}
    if len(audit) < MIN_SCORED_PROBLEMS or budget < _MIN_AUDITED_BUDGET:
        audit = set()
    if session.rows:
        log.info(f"{kernel.name} resumes, with {len(session.rows):,} timings in its journal.")
    prior = fit_prior(kernel, family.dims, target, version)

    def measure(round_: Round) -> list[Row]:
        label = f"{kernel.name}, {_ROUND_NAMES.get(round_.kind, round_.kind)}"
        return session.measure([*round_.instances], label=label)

    def fit(timings: Sequence[Timing], left_out: Container[Problem]) -> PolicySet:
        training = TimingTable.of(timing for timing in timings if timing.problem not in left_out)
        model = fit_model(training, target.cu_count, prior=prior)
        timed = [timing for timing in timings if timing.time_us]
        return distill_policy_set(model, timed, target, kernel.name, version)

    kept = max(_MIN_TIMED_PICKS, int(_PICKS_SHARE * budget)) if budget >= _MIN_AUDITED_BUDGET else 0
    spent = run_rounds(
        [family],
        dict.fromkeys(problems, 1.0),
        target,
        budget - kept,
        measure,
        prior={family.name: prior} if prior else None,
        audit=bool(audit),
        seed=seed,
    )
    keys = {problem.key for problem in problems}
    rows = [row for row in session.rows if row["problem"] in keys]
    rows.sort(key=instance_key)  # not in the order of timing
    timings = _trusted_timings(provider, rows)
    if not any(timing.time_us and timing.problem not in audit for timing in timings):
        failures = [row for row in rows if row["status"] != Status.OK]
        raise nothing_works_error(kernel.name, failures or rows)
    if sum(row.get("method") == HOST_BOUND_METHOD for row in rows) > len(rows) / 2:
        log.warning(
            "run waits for the device, as `.item()` does, so its times include the host's. The "
            "picks are better if the function that is tuned leaves that out."
        )
    log.info(f"{kernel.name}, fitting a policy to {len(rows):,} timings")
    policy_set = scored = fit(timings, audit)
    if held_out := audit or _stand_in_audit(problems, timings):
        scored = policy_set if audit else fit(timings, held_out)
    score = _score(session, provider, scored, held_out, budget - len(spent))
    data = replace(policy_set.data, audits_held_out=bool(audit))
    return replace(policy_set, scores={"policy": score}, data=data)


def _stand_in_audit(problems: Sequence[Problem], timings: Sequence[Timing]) -> set[Problem]:
    """Return some widely timed problems, for a list of sizes that is too short to spare any.

    A second policy is fitted without them, and its score stands for that of the first.
    """
    counts = Counter(timing.problem for timing in timings if timing.time_us)
    width = widely_timed(len({timing.config for timing in timings if timing.time_us}))
    wide = [problem for problem in problems if counts[problem] >= width]
    wanted = max(MIN_SCORED_PROBLEMS, len(wide) // 5)
    if len(wide) < wanted or len(counts) < 2 * wanted:
        return set()
    wide.sort(key=lambda problem: problem.sizes)
    return {wide[(2 * index + 1) * len(wide) // (2 * wanted)] for index in range(wanted)}


def _trusted_timings(provider: AutotunedProvider, rows: Sequence[Row]) -> list[Timing]:
    """Return the rows less all those of unsafe configs, and with what pruning rules out."""
    working = {row["problem"] for row in rows if row["status"] == Status.OK}
    unsafe = {
        row_config(row): row
        for row in rows
        if row["status"] in UNSAFE_STATUSES and row["problem"] in working
    }
    if unsafe:
        log.warning(
            f"These configs of {provider.cases.kernel.name} are never picked:\n"
            + "\n".join(f"  {describe_failure(row)}" for row in [*unsafe.values()][:_MAX_LISTED])
            + f"\n  and {len(unsafe) - _MAX_LISTED:,} more" * (len(unsafe) > _MAX_LISTED)
        )
    if lost := {row["problem"]: row for row in rows if row["problem"] not in working}:
        log.warning(
            f"On {len(lost):,} problems, no config that was tried worked. One is "
            f"{describe_failure(next(iter(lost.values())))}."
        )
    timings = [
        Timing(
            parse_problem(row["problem"]),
            row_config(row),
            row["time_us"],
            Status(row["status"]),
            row.get("programs"),
        )
        for row in rows
        if row_config(row) not in unsafe
    ]
    configs = list(dict.fromkeys(timing.config for timing in timings))
    for problem in provider.cases.sizes if provider.cases.prunes else ():
        allowed = set(provider.allowed(problem))
        timings += [
            Timing(problem, c, None, Status.UNSUPPORTED) for c in configs if c not in allowed
        ]
    return timings


def _score(
    session: Session,
    provider: AutotunedProvider,
    policy_set: PolicySet,
    held_out: Container[Problem],
    room: int,
) -> Score:
    """Time the learned picks on the held-out problems, and compare each with the best there."""

    def times() -> dict[Problem, ConfigTimes]:
        rows = (row for row in session.rows if row["status"] == Status.OK)
        found = group_times((r["problem"], row_config(r).key, r["time_us"]) for r in rows)
        return {problem: each for problem, each in found.items() if problem in held_out}

    learned, kernel = policy_set.without_winners().policies, provider.cases.kernel
    measured = times()
    picks = {
        problem: learned[problem.variant].pick_among(problem.sizes, provider.allowed(problem))
        for problem in measured
        if problem.variant in learned
    }
    untimed = [Instance(p, provider.name, c) for p, c in picks.items() if c not in measured[p]]
    session.measure(untimed[:room], label=f"{kernel.name}, timing its picks")
    return score_picks(picks, times())
