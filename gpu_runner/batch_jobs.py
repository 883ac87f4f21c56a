"""Times a plan as a batch job, through a launcher such as `sbatch --wait`.

This is the submitting side; `launcher.py` runs on the node. The two must share a disk, because
they communicate only through the job's folder.
"""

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
from tilewright.gpu_runner.timeouts import RESUME_HINT, Timeouts

_JOBS_FOLDER = ".tilewright-jobs"
_POLL_S = 0.25
_EXIT_GRACE_S = 3.0
_LOG_LINES = 5
_STDERR = 2

# The script names the folder that holds the package, since a bare checkout is not installed.
# PYTHONPATH would do too, but users' programs would inherit it.
_START_RUNNER = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from tilewright.gpu_runner.launcher import main; sys.exit(main(*sys.argv[1:]))"
)


class BatchJob:
    """One job's folder, which holds its plan, script, lease, log and results."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.script = folder, folder / "tilewright-job.sh"
        self._output, self._log = folder / "results.jsonl", folder / "runner.log"
        self._lease = folder / "lease"
        self.results = JournalTail(self._output)

    def write(self, plan: Plan, timeouts: Timeouts, working_folder: Path) -> None:
        """Write the plan and a script that runs it: batch systems take scripts, not commands."""
        plan_path = self.folder / "plan.json"
        plan.write(plan_path)
        command = [sys.executable, "-P", "-c", _START_RUNNER, self._lease, plan_path]
        command += ["-o", self._output, "--timeout", timeouts.timeout_s]
        command += ["--build-timeout", timeouts.build_timeout_s]
        self.script.write_text(
            f"#!/bin/sh\ncd {shlex.quote(str(working_folder))} &&\n"
            f"exec {shlex.join(map(str, command))} 2>> {shlex.quote(str(self._log))}\n"
        )
        self.script.chmod(0o755)
        self.renew_lease()

    def renew_lease(self) -> None:
        """Keep the job alive. It stops by itself unless this is called regularly."""
        self._lease.write_text(str(time.time_ns()))

    def cancel(self) -> None:
        self._lease.unlink(missing_ok=True)

    def log_tail(self) -> list[str] | None:
        """Return the last lines of the runner's log, or None if the runner never started."""
        if not self._log.exists():
            return None
        return [*filter(None, self._log.read_text(errors="replace").splitlines())][-_LOG_LINES:]

    def finish(self, collector: ResultCollector) -> None:
        """Cancel the job, collect its remaining rows, and remove its folder."""
        self.cancel()
        collector.add_rows(self.results.new_rows())
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class BatchSubmitter:
    """Submits jobs by running `arguments` and a script's path in `folder`, with no shell."""

    arguments: Sequence[str]
    folder: Path

    def find_program(self) -> str:
        """Return the path of the launcher's program, or raise if this machine lacks it."""
        name = self.arguments[0]
        if not (path := shutil.which(self.folder / name if os.sep in name else name)):
            raise TilewrightError(
                f"The launcher {name!r} is not a program on this machine. In tilewright.toml, give "
                'each argument as a string of its own, as in launcher = ["sbatch", "--wait"].'
            )
        return path

    def run(self, plan: Plan, output: Path, timeouts: Timeouts) -> Counter[str]:
        """Do what `run_plan` does, in a batch job, with whatever versions its node has."""
        jobs_folder, prefix = self.folder / _JOBS_FOLDER, stable_hash(output.absolute())
        with open_collector(output, plan, versions={}) as collector:
            for abandoned in sorted(jobs_folder.glob(f"{prefix}-*")):  # by a run that was killed
                BatchJob(abandoned).finish(collector)
            if collector.missing and not timeouts.expired:
                job = BatchJob(jobs_folder / f"{prefix}-{uuid.uuid4().hex[:8]}")
                remaining = replace(plan, instances=tuple(collector.missing.values()))
                try:
                    job.write(remaining, timeouts, self.folder)
                    status = self._submit_and_wait(job, collector, timeouts)
                    log_tail = job.log_tail()
                finally:
                    job.finish(collector)
                if collector.missing and not timeouts.expired:
                    raise self._incomplete_error(status, len(collector.missing), log_tail)
        return collector.statuses

    def _submit_and_wait(
        self, job: BatchJob, collector: ResultCollector, timeouts: Timeouts
    ) -> int:
        """Run the launcher, collect rows as they come, and return its exit status."""
        process = subprocess.Popen(
            [self.find_program(), *self.arguments[1:], job.script],
            cwd=self.folder,
            env=user_environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
        )
        try:
            while not (_exits_within(process, _POLL_S) or timeouts.expired):
                job.renew_lease()
                collector.add_rows(job.results.new_rows())
        finally:
            job.cancel()
            for stop in (process.terminate, process.kill):
                if not _exits_within(process, _EXIT_GRACE_S):
                    stop()
        return process.wait()

    def _incomplete_error(
        self, status: int, missing: int, log_tail: list[str] | None
    ) -> TilewrightError:
        ending = f"signal {-status}" if status < 0 else f"exit status {status}"
        if status == 0:
            hint = "A launcher must wait for its job, as sbatch does with --wait."
        elif log_tail is None:
            hint = f"The runner never started. The node must see {self.folder} at that path."
        else:
            hint = RESUME_HINT
        lines = "".join(f"\n  {line}" for line in log_tail or ())
        return TilewrightError(
            f"The launcher `{shlex.join(self.arguments)}` ended with {ending}, and left "
            f"{missing:,} instances untimed. {hint}{lines}"
        )


def _exits_within(process: subprocess.Popen[bytes], wait_s: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(wait_s)
    return process.returncode is not None
