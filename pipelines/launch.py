"""Runs a job in this process, and records it in the home's Dagster instance for the UI."""

import os
import shutil
import socket
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import dagster as dg
from alembic.config import Config
from alembic.script import ScriptDirectory

from tilewright.assets.partitions import TARGETS
from tilewright.assets.reporting import COMMAND_TAG
from tilewright.core.errors import TilewrightError
from tilewright.core.files import disk_full_error, file_lock, is_running
from tilewright.pipelines.jobs import job_definitions
from tilewright.warehouse.home import Home
from tilewright.workflows.project import Project

if TYPE_CHECKING:
    from tilewright.workflows.daily.run import DailyRun

_INSTANCE_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
# Progress stays on the terminal.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


@cache
def _load_migrations_once() -> None:
    """Make Alembic keep Dagster's migration scripts loaded. Other programs' are not affected.

    Dagster loads all ninety again for each SQLite file that it opens or creates, a dozen times in
    a new home. That would be a third of the time of a small import.
    """
    load, loaded = ScriptDirectory.from_config, dict[str, ScriptDirectory]()

    def from_config(config: Config) -> ScriptDirectory:
        location = config.get_main_option("script_location", "")
        if not location.startswith("dagster:"):
            return load(config)
        return loaded.setdefault(location, load(config))  # which reads no script until asked

    ScriptDirectory.from_config = from_config  # type: ignore[method-assign]


def instance_folder(home: Home) -> Path:
    """Return the folder of the home's Dagster instance, creating it if need be.

    It is built elsewhere and then renamed, since a kill would leave it half migrated.
    """
    _load_migrations_once()
    with file_lock(home.lock("dagster")):
        if not home.dagster.exists():
            scratch = home.work / "dagster"
            shutil.rmtree(scratch, ignore_errors=True)
            _make_instance(scratch)
            scratch.rename(home.dagster)
    return home.dagster


def _make_instance(folder: Path) -> None:
    folder.mkdir()
    (folder / "dagster.yaml").write_text(_INSTANCE_SETTINGS)
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        instance.all_asset_keys()
        instance.get_runs(limit=1)
        instance.all_instigator_state()


@contextmanager
def _instance(home: Home) -> Iterator[dg.DagsterInstance]:
    try:
        with dg.DagsterInstance.from_config(str(instance_folder(home))) as instance:
            yield instance
    except Exception as error:
        if full := disk_full_error(error, home.dagster):
            raise full from None
        if not isinstance(error.__cause__, sqlite3.DatabaseError):
            raise
        raise TilewrightError(
            f"Cannot use Dagster's log of runs: {error.__cause__}. If it is damaged, remove "
            f"{home.dagster}. It holds no results or policies, but the schedule will be off again."
        ) from error


def launch(
    project: Project,
    job: str,
    config: Mapping[str, Any] | None = None,
    partition_key: str | None = None,
    targets: Iterable[str] = (),
    run: "DailyRun | None" = None,
) -> dg.ExecuteInProcessResult:
    """Run the named job to its end, after registering `targets` as partitions.

    Raises what an asset or a resource raised, or the reasons why a blocking check failed.
    """
    with _instance(project.home) as instance:
        with file_lock(project.home.lock("dagster")):
            instance.add_dynamic_partitions(str(TARGETS.name), list(targets))
            _close_abandoned_runs(instance)
        run_id = str(uuid.uuid4())
        definition = job_definitions(project, job, run).resolve_job_def(job)
        try:
            return definition.execute_in_process(
                {**(config or {}), "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance,
                partition_key,
                run_id=run_id,
                tags={COMMAND_TAG: f"{socket.gethostname()}:{os.getpid()}"},
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.DagsterResourceFunctionError as error:
            raise error.user_exception from None
        except dg.Failure as failure:
            original = failure.__cause__ or failure  # which `reporting` wrapped
            raise original from original.__cause__
        except dg.DagsterError as error:
            events = instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
            checks = (event.get_dagster_event().asset_check_evaluation_data for event in events)
            if reasons := refusals(checks):
                raise TilewrightError("\n".join(reasons)) from error
            raise


def refusals(checks: Iterable[dg.AssetCheckEvaluation]) -> list[str]:
    """Return why the failed checks rejected their loads."""
    failed = (check.metadata for check in checks if not check.passed)
    lists = (metadata["refusals"].value for metadata in failed if "refusals" in metadata)
    return list(dict.fromkeys(reason for reasons in lists for reason in cast(list[str], reasons)))


def _close_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark the runs of killed commands as failed, or the UI would show them running for ever."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        host, _, pid = run.tags.get(COMMAND_TAG, "").rpartition(":")
        if host == socket.gethostname() and not is_running(int(pid)):
            instance.report_run_failed(run, "The command was killed.")
