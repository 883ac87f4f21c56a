"""Fills a range of dates by importing or timing them, in several processes at a time."""

import datetime as dt
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from itertools import chain
from typing import TypeVar

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log, log_to_stderr
from tilewright.pipelines.day import launch_day
from tilewright.pipelines.importing import run_import
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.options import RunOptions, TimingOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.imports.backfill import ArchiveBackfill
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.imports.summary import ImportSummary
from tilewright.workflows.project import Project

Task = TypeVar("Task")
Result = TypeVar("Result")


def import_archive(home: Home, archive: ArchiveBackfill, jobs: int) -> ImportSummary:
    """Import the archive's remaining files in batches, and mark each batch as it is done."""
    total, batches = ImportSummary(), archive.imports(jobs)
    summaries = _map_in_processes(partial(_import, home), batches, jobs)
    for batch, summary in zip(batches, summaries, strict=True):
        archive.mark_done(batch.paths, summary.refusals)
        total += summary
    return total


def _import(home: Home, options: ImportOptions) -> ImportSummary:
    try:
        return run_import(Project.open(home), options)
    except TilewrightError as error:
        return ImportSummary(refusals=(str(error),))


def time_days(
    home: Home, target: str, dates: Sequence[dt.date], options: RunOptions, jobs: int
) -> list[str]:
    """Time the dates, and return why any failed. One that fails does not stop the others."""
    numbered = list(enumerate(dates, 1))
    shares = [numbered[job::jobs] for job in range(min(jobs, len(dates)))]
    work = partial(_time_share, home, target, options, len(dates))
    return sorted(chain.from_iterable(_map_in_processes(work, shares, jobs)))


def _time_share(
    home: Home, target: str, options: RunOptions, total: int, share: list[tuple[int, dt.date]]
) -> list[str]:
    """Time one process's share of the dates in turn, resolving the options once for all."""
    project, failures = Project.open(home), []
    run: DailyRun | None = None
    for number, date in share:
        try:
            run = run or DailyRun(project, project.target(target), date, options, local=True)
            run = run.on_date(date)
            launch_day(run, TimingOptions())
            log.info(f"{date} is stored: day {number:,} of {total:,}.")
        except TilewrightError as error:
            log.info(f"{date} failed: day {number:,} of {total:,}.")
            failures.append(f"{date}: {error}")
    return failures


def _map_in_processes(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int
) -> Iterator[Result]:
    if min(jobs, len(tasks)) <= 1:
        yield from map(work, tasks)
        return
    context = multiprocessing.get_context("spawn")  # Polars and DuckDB have threads
    pool = ProcessPoolExecutor(min(jobs, len(tasks)), context, _start_worker)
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


def _start_worker() -> None:
    """Set up a worker process to log, and to exit if the backfill is killed."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    log_to_stderr()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
