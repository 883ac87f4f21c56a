"""What starts by itself: the daily schedule, and retraining after new results."""

import json
from collections.abc import Iterator

import dagster as dg

from assets.partitions import TARGETS, day_key
from flows.workspace import Workspace
from gpu_runner.devices import require_device
from pipelines.jobs import daily_job, training_job
from warehouse import queries
from warehouse.reading import reading
from workloads.errors import TilewrightError


def daily_schedule(workspace: Workspace) -> dg.ScheduleDefinition:
    settings = workspace.settings.schedule

    @dg.schedule(
        name="daily",
        job=daily_job,
        cron_schedule=f"0 {settings.hour} * * *",
        execution_timezone=settings.timezone,
    )
    def daily(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Times the day's budget on each target that this machine has a device for."""
        targets = [workspace.target(name) for name in settings.targets]
        runnable, reasons = [], []
        for target in targets or [workspace.local_target()]:
            try:
                require_device(target)
                runnable.append(target.name)
            except TilewrightError as error:
                reasons.append(str(error))
                context.log.warning(str(error))
        if not runnable:
            yield dg.SkipReason(" ".join(reasons))
        context.instance.add_dynamic_partitions(str(TARGETS.name), runnable)
        config = {"resources": {"request": {"config": {"tier": str(settings.tier)}}}}
        for name in runnable:
            key = day_key(context.scheduled_execution_time.date(), name)
            yield dg.RunRequest(run_key=key, partition_key=key, run_config=config)

    return daily


def retraining_sensor(workspace: Workspace) -> dg.SensorDefinition:
    @dg.sensor(job=training_job, default_status=dg.DefaultSensorStatus.RUNNING)
    def retrain(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Trains each target whose results are newer than its policies, however they arrived."""
        with reading(workspace.home) as connection:
            stale = {name: str(at) for name, at in queries.untrained_loads(connection).items()}
        asked = json.loads(context.cursor or "{}")
        due = sorted(name for name in stale if asked.get(name) != stale[name])
        return dg.SensorResult(
            run_requests=[dg.RunRequest(f"{n}@{stale[n]}", partition_key=n) for n in due],
            dynamic_partitions_requests=[TARGETS.build_add_request(due)] if due else [],
            cursor=json.dumps(asked | stale),
        )

    return retrain


def targets_sensor(workspace: Workspace) -> dg.SensorDefinition:
    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=600)
    def known_targets() -> dg.SensorResult:
        """Registers each known target as a partition, so that the UI can launch and backfill it."""
        names = sorted(workspace.known_targets())
        return dg.SensorResult(dynamic_partitions_requests=[TARGETS.build_add_request(names)])

    return known_targets
