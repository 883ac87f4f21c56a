"""Runs a user's command from an argument list."""

import math
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from tilewright.gpu_runner.processes.child import user_environment
from tilewright.gpu_runner.programs.outputs import ProgramOutput

_MAX_OUTPUT_MIB = 64
_POLL_S = 0.1


def locate(program: str, folder: Path) -> Path:
    """A bare name is looked for in the folder, then on the PATH. The result need not exist."""
    path = folder / os.path.expanduser(program)  # noqa: PTH111  (Path's raises for ~nobody)
    if "/" not in program and not path.is_file() and (found := shutil.which(program)):
        return Path(found).absolute()
    return path


def run(command: Sequence[str], folder: Path, timeout_s: float = math.inf) -> ProgramOutput:
    """Raises OSError if it cannot start. In a supervised child, the supervisor keeps the time."""
    with subprocess.Popen(
        [locate(command[0], folder), *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=user_environment(),
    ) as process:
        return _read_output(process, timeout_s)


def _read_output(process: subprocess.Popen[bytes], timeout_s: float) -> ProgramOutput:
    """Reads until the process ends, not the pipe: a server that it started may hold that open."""
    assert process.stdout
    printed, deadline, events = bytearray(), time.monotonic() + timeout_s, select.poll()
    events.register(process.stdout, select.POLLIN)
    while len(printed) <= _MAX_OUTPUT_MIB << 20:
        if time.monotonic() > deadline:
            process.kill()
            raise subprocess.TimeoutExpired(process.args, timeout_s)
        has_ended = process.poll() is not None
        is_ready = events.poll(0 if has_ended else 1e3 * _POLL_S)
        if is_ready and (data := os.read(process.stdout.fileno(), 1 << 16)):
            printed += data
        elif is_ready or has_ended:
            return ProgramOutput.of(process.wait(), bytes(printed))
    process.terminate()
    return ProgramOutput(
        -signal.SIGTERM, [f"it was stopped for printing over {_MAX_OUTPUT_MIB} MiB"]
    )


def why_not_started(error: OSError) -> str:
    return f"Cannot run {error.filename}: {error.strerror}"
