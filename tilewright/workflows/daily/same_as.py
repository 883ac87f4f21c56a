"""Lists the instances that an earlier version timed, so that a new one can be compared with it."""

from collections import Counter

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance, parse_config
from tilewright.core.ops import parse_problem
from tilewright.warehouse.home import MAIN_BRANCH, Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.search_space import ProblemFilter, SearchSpace

# The most often timed come first, since they have the most samples to compare with. The hash
# spreads a cut over the problems, and keeps each one's configs together.
_TIMED_INSTANCES = f"""
    WITH newest AS (
        SELECT family, arg_max(version, (last_timed_at, loaded_at, version)) AS newest_version
        FROM load_summaries WHERE is_valid AND target = $target GROUP BY 1
    )
    SELECT problem, family, config FROM measurements LEFT JOIN newest USING (family)
    WHERE target = $target AND status = 'ok' AND quarantine_reason IS NULL AND (
        $name IN (version, branch) OR branch IS NULL AND (
            $name = date::VARCHAR OR $name = '{MAIN_BRANCH}' AND version = newest_version
        )
    )
    GROUP BY problem, family, config
    ORDER BY count(*) DESC, max(date) DESC, md5(problem), family, config
"""
_RECENT_VERSIONS = """
    SELECT version FROM load_summaries WHERE is_valid AND target = ?
    GROUP BY 1 ORDER BY max(last_timed_at) DESC LIMIT 8
"""


def earlier_instances(home: Home, name: str, problem_filter: ProblemFilter) -> SearchSpace:
    """Return what the version, date or branch `name` timed, as far as it passes the filter."""
    target = problem_filter.target
    with connect_readonly(home) as connection:
        keys = connection.execute(
            _TIMED_INSTANCES, {"target": target.name, "name": name}
        ).fetchall()
        versions = connection.execute(_RECENT_VERSIONS, [target.name]).fetchall()
    if not keys:
        recent = ", ".join(version for (version,) in versions)
        hint = f"Give main, a date, a branch, or a version such as: {recent}."
        raise TilewrightError(
            f"--same-as {name}: {target.name} has no such timings in {home.root}. "
            + (hint if recent else "Time the baseline first, with `tilewright run`.")
        )
    families = {family.name: family for family in problem_filter.families}
    suites = problem_filter.suites if problem_filter.suites_are_named else ()
    in_suites = {problem.key for source in suites for problem in source.load().weights}
    instances: list[Instance] = []
    left_out: Counter[str] = Counter()
    for problem, family, config in keys:
        if not problem_filter.allows_family(family) or (suites and problem not in in_suites):
            continue
        if len(instances) == problem_filter.max_instances:
            left_out["are beyond the tier's count (--tier weekly takes them all)"] += 1
            continue
        instance = Instance(parse_problem(problem), family, parse_config(config))
        if instance.problem.op not in problem_filter.ops:
            continue
        if family not in families:
            left_out[f"are of {family}, which Tilewright does not run on {target.name}"] += 1
        elif families[family].rejection_reason(instance.problem, instance.config, target):
            left_out[f"have a config that {family} no longer takes"] += 1
        else:
            instances.append(instance)
    if not instances:
        causes = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        raise TilewrightError(
            f"--same-as {name}: none of its {len(keys):,} instances can be timed: "
            f"{causes or 'they are of other suites, ops or families'}."
        )
    return SearchSpace({}, dict(left_out), {}, tuple(instances))
