"""Runs a user's command from a list of arguments, with no shell, and captures its output."""

import math
import os
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.processes.child import describe_exit, user_environment

_MAX_OUTPUT_MIB = 64
_POLL_S = 0.1
_ANSWER_TIMEOUT_S = 60.0
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class ProgramOutput:
    """A finished program's return code, and the interleaved lines of its stdout and stderr."""

    code: int
    lines: Sequence[str]

    @classmethod
    def of(cls, code: int, output: bytes) -> "ProgramOutput":
        return cls(code, _COLOURS.sub("", output.decode("utf-8-sig", "replace")).splitlines())

    def explain(self, cause: str) -> str:
        """Return `cause`, followed by the line of output that most likely explains it."""
        lines = [line.strip() for line in self.lines if line.strip()]
        errors = [line for line in lines if re.search(r"(?i)\berror\b", line)]
        return ": ".join([cause, *(line[:300] for line in errors[:1] or lines[-1:])])


def locate(program: str, folder: Path) -> Path:
    """Return a program's path, which need not exist. A bare name may also be on the PATH."""
    path = folder / os.path.expanduser(program)  # noqa: PTH111  (Path's raises for ~nobody)
    if "/" not in program and not path.is_file() and (on_path := shutil.which(program)):
        return Path(on_path).absolute()
    return path


def run(command: Sequence[str], folder: Path, timeout_s: float = math.inf) -> ProgramOutput:
    """Run a command in `folder`, or raise OSError if it cannot start.

    A supervised child needs no `timeout_s`, since its supervisor enforces one.
    """
    with subprocess.Popen(
        [locate(command[0], folder), *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=user_environment(),
    ) as process:
        return _read_output(process, timeout_s)


def answer(command: Sequence[str], folder: Path) -> list[str]:
    """Return the lines that a quick command prints. Raise if it fails or prints none."""
    try:
        output = run(command, folder, _ANSWER_TIMEOUT_S)
    except OSError as error:
        raise TilewrightError(why_not_started(error)) from error
    except subprocess.TimeoutExpired as error:
        raise TilewrightError(f"{command[0]} gave no answer in {error.timeout:g} s") from error
    if (lines := [line.strip() for line in output.lines if line.strip()]) and not output.code:
        return lines
    ended = f"ended with {describe_exit(output.code)}" if output.code else "printed nothing"
    raise TilewrightError(output.explain(f"{' '.join(command)} {ended}"))


def _read_output(process: subprocess.Popen[bytes], timeout_s: float) -> ProgramOutput:
    """Read until the process ends. A server that it started may keep the pipe open for longer."""
    assert process.stdout
    output, deadline, events = bytearray(), time.monotonic() + timeout_s, select.poll()
    events.register(process.stdout, select.POLLIN)
    while len(output) <= _MAX_OUTPUT_MIB << 20:
        if time.monotonic() > deadline:
            process.kill()
            raise subprocess.TimeoutExpired(process.args, timeout_s)
        has_ended = process.poll() is not None
        is_ready = events.poll(0 if has_ended else 1e3 * _POLL_S)
        if is_ready and (data := os.read(process.stdout.fileno(), 1 << 16)):
            output += data
        elif is_ready or has_ended:
            return ProgramOutput.of(process.wait(), bytes(output))
    process.terminate()
    return ProgramOutput(
        -signal.SIGTERM, [f"it was stopped for printing over {_MAX_OUTPUT_MIB} MiB"]
    )


def why_not_started(error: OSError) -> str:
    return f"Cannot run {error.filename}: {error.strerror}"
