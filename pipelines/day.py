"""Runs a day for a command: times it, and then trains and writes the report."""

from dataclasses import asdict
from typing import cast

from tilewright.assets.partitions import day_key
from tilewright.pipelines.jobs import daily_job, training_job
from tilewright.pipelines.launch import launch
from tilewright.workflows.daily.measure import measure
from tilewright.workflows.daily.options import TimingOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.report import update_report


def launch_day(run: DailyRun, timing: TimingOptions) -> int:
    """Run the daily job for a resolved run, and return how many instances it timed."""
    config = {
        "resources": {"request": {"config": asdict(run.options)}},
        "ops": {"measurements": {"config": asdict(timing)}},
    }
    target = run.target.name
    result = launch(run.project, daily_job.name, config, day_key(run.date, target), [target], run)
    [measured] = result.asset_materializations_for_node("measurements")
    return cast(int, measured.metadata["timed_now"].value)


def run_day(run: DailyRun, timing: TimingOptions, train: bool) -> tuple[int, str | None]:
    """Time the run, and return how many instances that took and why it failed, if it did.

    A branch bypasses Dagster, whose partitions and checks stand for the main history.
    """
    if run.branch:
        run.save()
        measured = measure(run, timing)
        return measured.statuses.total(), measured.cause if measured.outcome == "failed" else None
    project, target = run.project, run.target.name
    timed_now = launch_day(run, timing)
    has_results = target in project.stored_targets()
    if train and has_results:
        launch(project, training_job.name, partition_key=target)
    else:
        update_report(project)
    if not has_results and (timed_now or not timing.max_minutes):
        return timed_now, f"No instance on {target} gave a timing, so nothing is trained."
    return timed_now, None
