"""Fills a range of dates, several runs at a time, and then trains once."""

import datetime as dt
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from tilewright.assets.partitions import day_key
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.pipelines.importing import Imported, run_import
from tilewright.pipelines.jobs import daily_job
from tilewright.pipelines.launch import launch
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.resolve import RunOptions
from tilewright.workflows.imports.backfill import ArchiveBackfill
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.project import Project

Task = TypeVar("Task")
Result = TypeVar("Result")


def import_archive(home: Home, archive: ArchiveBackfill, jobs: int) -> Imported:
    counts, refusals = Counter[str](), []
    requests = archive.imports(jobs)
    for request, imported in zip(
        requests, _map_in_processes(partial(_import, home), requests, jobs), strict=True
    ):
        archive.mark_done(request.paths, imported.refusals)
        counts += imported.counts
        refusals += imported.refusals
    return Imported(counts, refusals)


def _import(home: Home, request: ImportOptions) -> Imported:
    try:
        return run_import(Project.open(home), request)
    except TilewrightError as error:
        return Imported(refusals=[str(error)])


def time_days(
    home: Home, target: str, dates: Sequence[dt.date], request: RunOptions, jobs: int
) -> list[str]:
    """Returns why each day that failed did so. One that fails does not stop the others."""
    failures = []
    outcomes = _map_in_processes(partial(_time_day, home, target, request), dates, jobs)
    for number, (date, failure) in enumerate(zip(dates, outcomes, strict=True), 1):
        log.info(
            f"{date} {'failed' if failure else 'is stored'}: {number:,} of {len(dates):,} days."
        )
        failures += [f"{date}: {failure}"] if failure else []
    return failures


def _time_day(home: Home, target: str, request: RunOptions, date: dt.date) -> str | None:
    config = {"resources": {"request": {"config": asdict(request)}}}
    try:
        launch(Project.open(home), daily_job.name, config, day_key(date, target), [target])
    except TilewrightError as error:
        return str(error)
    return None


def _map_in_processes(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int
) -> Iterator[Result]:
    if min(jobs, len(tasks)) <= 1:
        yield from map(work, tasks)
        return
    context = multiprocessing.get_context("spawn")  # Polars and DuckDB have threads
    pool = ProcessPoolExecutor(min(jobs, len(tasks)), context, _exit_with_parent)
    try:
        yield from pool.map(work, tasks)
    except BrokenExecutor as error:
        raise TilewrightError(
            "A job was killed, perhaps for want of memory. Run the command again to go on, with "
            "fewer --jobs."
        ) from error
    except KeyboardInterrupt:
        for child in multiprocessing.active_children():
            child.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    """Or a backfill that was killed would leave its jobs running."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
