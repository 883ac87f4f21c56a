"""Starts a job for a plan, and brings its results into the journal as they come."""

import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.core.plans import Plan
from tilewright.gpu_runner.journal import JournalTail, ResultCollector, open_collector
from tilewright.gpu_runner.processes.child import user_environment
from tilewright.gpu_runner.timeouts import Timeouts

# MERGED: A job's folder: all that passes between the coordinator and the node.

POLL_S = 0.25

_LEASE_TIMEOUT_S = 30.0  # a network disk can stall for a while
_LOG_LINES = 5


class BatchJob:
    def __init__(self, folder: Path) -> None:
        self.folder, self.script = folder, folder / "tilewright-job.sh"
        self._output, self._log = folder / "results.jsonl", folder / "runner.log"
        self._lease = folder / "lease"
        self.results = JournalTail(self._output)

    def write(self, plan: Plan, limits: Timeouts, working_folder: Path) -> None:
        """Batch systems take a script, and not a command."""
        source = self.folder / "plan.json"
        plan.write(source)
        command = [sys.executable, "-P", "-m", __package__, self._lease, source, "-o", self._output]
        command += ["--timeout", limits.timeout_s, "--build-timeout", limits.build_timeout_s]
        self.script.write_text(
            f"#!/bin/sh\ncd {shlex.quote(str(working_folder))} &&\n"
            f"exec {shlex.join(map(str, command))} 2>> {shlex.quote(str(self._log))}\n"
        )
        self.script.chmod(0o755)
        self.renew()

    def renew(self) -> None:
        """Killing `sbatch` cancels nothing, so a job goes on only while this is being called."""
        self._lease.write_text(str(time.time_ns()))

    def cancel(self) -> None:
        self._lease.unlink(missing_ok=True)

    def last_words(self) -> list[str] | None:
        """The end of the runner's log, or None if it never started."""
        if not self._log.exists():
            return None
        return [*filter(None, self._log.read_text(errors="replace").splitlines())][-_LOG_LINES:]

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def wait_for_lease_end(lease: Path) -> None:
    """Watches the text and not the file's time, since two hosts' clocks may differ."""
    seen, changed_at = None, time.monotonic()
    while lease.exists() and time.monotonic() - changed_at < _LEASE_TIMEOUT_S:
        with suppress(OSError):
            if (text := lease.read_bytes()) != seen:
                seen, changed_at = text, time.monotonic()
        time.sleep(POLL_S)


_JOBS_FOLDER = ".tilewright-jobs"
_EXIT_GRACE_S = 3.0
_STDERR = 2


@dataclass(frozen=True)
class BatchSubmitter:
    """`arguments` are run in `folder` with no shell, and with a script's path after them."""

    arguments: Sequence[str]
    folder: Path

    def find_program(self) -> str:
        name = self.arguments[0]
        if not (found := shutil.which(self.folder / name if os.sep in name else name)):
            raise TilewrightError(
                f"The launcher {name!r} is not a program on this machine. In tilewright.toml, give "
                'each argument as a string of its own, as in launcher = ["sbatch", "--wait"].'
            )
        return found

    def run(self, plan: Plan, output: Path, limits: Timeouts) -> Counter[str]:
        """As `run_plan`, with whatever versions the node has."""
        jobs, prefix = self.folder / _JOBS_FOLDER, stable_hash(output.absolute())
        with open_collector(output, plan, versions={}) as intake:
            for left in sorted(jobs.glob(f"{prefix}-*")):  # by a coordinator that was killed
                _finish_job(BatchJob(left), intake)
            if intake.missing and not limits.expired:
                job = BatchJob(jobs / f"{prefix}-{uuid.uuid4().hex[:8]}")
                rest = replace(plan, instances=tuple(intake.missing.values()))
                try:
                    job.write(rest, limits, self.folder)
                    status, log = self._attend(job, intake, limits), job.last_words()
                finally:
                    _finish_job(job, intake)
                if intake.missing and not limits.expired:
                    raise self._failure(status, len(intake.missing), log)
        return intake.statuses

    def _attend(self, job: BatchJob, intake: ResultCollector, limits: Timeouts) -> int:
        process = subprocess.Popen(
            [self.find_program(), *self.arguments[1:], job.script],
            cwd=self.folder,
            env=user_environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
        )
        try:
            while not (_wait_for_exit(process, POLL_S) or limits.expired):
                job.renew()
                intake.add_rows(job.results.new_rows())
        finally:
            job.cancel()
            for stop in (process.terminate, process.kill):
                if not _wait_for_exit(process, _EXIT_GRACE_S):
                    stop()
        return process.wait()

    def _failure(self, status: int, missing: int, log: list[str] | None) -> TilewrightError:
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        if status == 0:
            hint = "A launcher must wait for its job, as sbatch does with --wait."
        elif log is None:
            hint = f"The runner never started. The node must see {self.folder} at that path."
        else:
            hint = "What was timed is saved, and the same command times the rest."
        lines = "".join(f"\n  {line}" for line in log or ())
        return TilewrightError(
            f"The launcher `{shlex.join(self.arguments)}` ended with {how}, and left "
            f"{missing:,} instances untimed. {hint}{lines}"
        )


def _wait_for_exit(process: subprocess.Popen[bytes], wait_s: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(wait_s)
    return process.returncode is not None


def _finish_job(job: BatchJob, intake: ResultCollector) -> None:
    job.cancel()
    intake.add_rows(job.results.new_rows())
    job.remove()
