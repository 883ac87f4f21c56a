"""Makes a step's progress and failure visible: in Dagster's log, the run log and the report."""

import datetime as dt
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.workflows.daily.run_log import RunEntry, recording
from tilewright.workflows.project import Project

COMMAND_TAG = "tilewright/process"  # on a run that a command launched: its host and process id


class _DagsterHandler(logging.Handler):
    def __init__(self, context: dg.AssetExecutionContext) -> None:
        super().__init__()
        self._log = context.log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log(record.levelno, record.getMessage())


@contextmanager
def reporting(context: dg.AssetExecutionContext) -> Iterator[None]:
    """Copy the block's messages to Dagster's log, and fail with a reason before any stack trace."""
    log.addHandler(handler := _DagsterHandler(context))
    try:
        yield
    except TilewrightError as error:
        context.log.error(str(error))
        raise dg.Failure(str(error)) from error
    finally:
        log.removeHandler(handler)


@contextmanager
def recorded_step(
    context: dg.AssetExecutionContext, project: Project, target: str, date: dt.date | None = None
) -> Iterator[RunEntry]:
    """Do as `reporting`, and put the step in the run log. A step of a training has no `date`."""
    entry = RunEntry(
        target,
        date or dt.date.today(),
        context.asset_key.to_user_string(),
        is_scheduled="dagster/schedule_name" in context.run.tags,
        is_training=date is None,
    )
    try:
        with reporting(context), recording(project.home, entry):
            yield entry
    finally:
        # After a day that finished, a command trains or writes the report itself.
        if entry.ended and (entry.outcome != "finished" or COMMAND_TAG not in context.run.tags):
            from tilewright.workflows.report import update_report

            update_report(project, create=True)


def run_start(context: dg.AssetExecutionContext) -> dt.datetime:
    """Return when the Dagster run was created, in UTC with no zone, as the warehouse has times."""
    record = context.instance.get_run_record_by_id(context.run.run_id)
    assert record
    created: dt.datetime = record.create_timestamp
    return created.astimezone(dt.UTC).replace(tzinfo=None)
