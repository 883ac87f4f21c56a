"""Starts a job for a plan, and brings its results into the journal as they come."""

import os
import shlex
import shutil
import subprocess
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import digest
from tilewright.core.plans import Plan
from tilewright.gpu_runner.batch_jobs.jobs import POLL_S, Job
from tilewright.gpu_runner.fleet.intake import Intake, open_intake
from tilewright.gpu_runner.limits import Limits
from tilewright.gpu_runner.supervision.processes import users_environment

_JOBS_NAME = ".tilewright-jobs"
_PARTING_S = 3.0
_STDERR = 2


@dataclass(frozen=True)
class Launcher:
    """`arguments` are run in `folder` with no shell, and with a script's path after them."""

    arguments: Sequence[str]
    folder: Path

    def program(self) -> str:
        name = self.arguments[0]
        if not (found := shutil.which(self.folder / name if os.sep in name else name)):
            raise TilewrightError(
                f"The launcher {name!r} is not a program on this machine. In tilewright.toml, give "
                'each argument as a string of its own, as in launcher = ["sbatch", "--wait"].'
            )
        return found

    def run(self, plan: Plan, output: Path, limits: Limits) -> Counter[str]:
        """As `run_plan`, with whatever versions the node has."""
        jobs, prefix = self.folder / _JOBS_NAME, digest(output.absolute())
        with open_intake(output, plan, versions={}) as intake:
            for left in sorted(jobs.glob(f"{prefix}-*")):  # by a coordinator that was killed
                _wind_up(Job(left), intake)
            if intake.missing and not limits.expired:
                job = Job(jobs / f"{prefix}-{uuid.uuid4().hex[:8]}")
                rest = replace(plan, instances=tuple(intake.missing.values()))
                try:
                    job.write(rest, limits, self.folder)
                    status, log = self._attend(job, intake, limits), job.last_words()
                finally:
                    _wind_up(job, intake)
                if intake.missing and not limits.expired:
                    raise self._failure(status, len(intake.missing), log)
        return intake.statuses

    def _attend(self, job: Job, intake: Intake, limits: Limits) -> int:
        process = subprocess.Popen(
            [self.program(), *self.arguments[1:], job.script],
            cwd=self.folder,
            env=users_environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
        )
        try:
            while not (_has_ended(process, POLL_S) or limits.expired):
                job.renew()
                intake.take(job.results.new_rows())
        finally:
            job.cancel()
            for stop in (process.terminate, process.kill):
                if not _has_ended(process, _PARTING_S):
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


def _has_ended(process: subprocess.Popen[bytes], wait_s: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(wait_s)
    return process.returncode is not None


def _wind_up(job: Job, intake: Intake) -> None:
    job.cancel()
    intake.take(job.results.new_rows())
    job.remove()
