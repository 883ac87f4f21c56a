"""Defines the daily schedule, and the sensors that import from the inbox and retrain."""

import json
from collections.abc import Iterator
from dataclasses import asdict

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from tilewright.assets.imports import import_config
from tilewright.assets.partitions import TARGETS, day_key
from tilewright.pipelines.jobs import daily_job, import_job, training_job
from tilewright.warehouse import queries
from tilewright.warehouse.reading import connect_readonly
from tilewright.workflows.daily.journals import is_being_timed
from tilewright.workflows.daily.run_log import close_killed_runs, last_failure_time
from tilewright.workflows.daily.schedule import scheduled_runs, scheduled_targets
from tilewright.workflows.imports.backfill import is_backfilling
from tilewright.workflows.imports.inbox import inbox_folder, inbox_imports, settled_files
from tilewright.workflows.project import Project
from tilewright.workflows.report import REPORT_NAME, update_report


def daily_schedule(project: Project) -> dg.ScheduleDefinition:
    settings = project.settings.schedule

    @dg.schedule(
        name="daily",
        job=daily_job,
        cron_schedule=f"0 {settings.hour} * * *",
        execution_timezone=settings.timezone,
    )
    def daily(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Times the day's budget on each target that has a runner."""
        date = context.scheduled_execution_time.date()
        runs, reasons = scheduled_runs(project, date)
        for reason in reasons:
            context.log.warning(reason)
        if not runs:
            yield dg.SkipReason(" ".join(reasons))
        context.instance.add_dynamic_partitions(str(TARGETS.name), list(runs))
        for name, options in runs.items():
            key, config = day_key(date, name), {"request": {"config": asdict(options)}}
            yield dg.RunRequest(run_key=key, partition_key=key, run_config={"resources": config})

    return daily


def retraining_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(job=training_job, default_status=dg.DefaultSensorStatus.RUNNING)
    def retrain(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Trains each target whose results are newer than its policies, however they arrived."""
        if is_backfilling(project.home) or _dagster_is_backfilling(context.instance):
            return dg.SensorResult(skip_reason="Waiting for a backfill to end.")
        with connect_readonly(project.home) as connection:
            stale = {name: str(at) for name, at in queries.untrained_loads(connection).items()}
        # A run stores round by round, and a policy promoted midway would change its later picks.
        stale = {name: at for name, at in stale.items() if not is_being_timed(project.home, name)}
        requested = json.loads(context.cursor or "{}")
        due = sorted(name for name in stale if requested.get(name) != stale[name])
        return dg.SensorResult(
            run_requests=[dg.RunRequest(f"{n}@{stale[n]}", partition_key=n) for n in due],
            dynamic_partitions_requests=[TARGETS.build_add_request(due)] if due else [],
            cursor=json.dumps(requested | stale),
        )

    return retrain


def _dagster_is_backfilling(instance: dg.DagsterInstance) -> bool:
    """Return whether a backfill is `REQUESTED`, as it stays until all of its runs have ended."""
    unfinished = BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])
    return bool(instance.get_backfills(unfinished, limit=1))


def inbox_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(job=import_job, default_status=dg.DefaultSensorStatus.RUNNING)
    def inbox(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Imports the files that have appeared or changed in the inbox, and leaves them there."""
        files, imported = settled_files(project), set(json.loads(context.cursor or "[]"))
        cursor = json.dumps(sorted(files))
        if not (paths := [path for key, path in files.items() if key not in imported]):
            reason = f"Nothing is new in {inbox_folder(project)}."
            return dg.SensorResult(skip_reason=reason, cursor=cursor)
        configs = map(import_config, inbox_imports(project, paths))
        return dg.SensorResult([dg.RunRequest(run_config=c) for c in configs], cursor=cursor)

    return inbox


def targets_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=600)
    def known_targets() -> dg.SensorResult:
        """Registers each known target as a partition, so that the UI can launch and backfill it."""
        # This also finds the local GPU ahead of the schedule, whose tick must not wait for it.
        names = sorted({*project.known_targets(), *(t.name for t in scheduled_targets(project))})
        return dg.SensorResult(dynamic_partitions_requests=[TARGETS.build_add_request(names)])

    return known_targets


def run_log_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=60)
    def failed_runs() -> dg.SkipReason:
        """Writes the report for a run that could not: one that was killed, or never started."""
        close_killed_runs(project.home)
        report = project.home.root / REPORT_NAME
        if last_failure_time(project.home) <= (report.stat().st_mtime if report.exists() else 0):
            return dg.SkipReason("The report shows every failed run.")
        update_report(project, create=True)
        return dg.SkipReason("The report was written again.")

    return failed_runs
