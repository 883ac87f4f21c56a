"""A job's folder: all that passes between the coordinator and the node."""

import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from tilewright.core.plans import Plan
from tilewright.gpu_runner.fleet.intake import Follower
from tilewright.gpu_runner.limits import Limits

POLL_S = 0.25

_SILENCE_S = 30.0  # a network disk can stall for a while
_LOG_LINES = 5


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder, self.script = folder, folder / "tilewright-job.sh"
        self._output, self._log = folder / "results.jsonl", folder / "runner.log"
        self._lease = folder / "lease"
        self.results = Follower(self._output)

    def write(self, plan: Plan, limits: Limits, working_folder: Path) -> None:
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


def await_lease_end(lease: Path) -> None:
    """Watches the text and not the file's time, since two hosts' clocks may differ."""
    seen, changed_at = None, time.monotonic()
    while lease.exists() and time.monotonic() - changed_at < _SILENCE_S:
        with suppress(OSError):
            if (text := lease.read_bytes()) != seen:
                seen, changed_at = text, time.monotonic()
        time.sleep(POLL_S)
