"""Runs a user's command from an argument list."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpu_runner.programs.outputs import Printout
from gpu_runner.supervision.processes import users_environment


def locate(program: str, folder: Path) -> Path:
    """A bare name is looked for in the folder, then on the PATH. The result need not exist."""
    path = folder / os.path.expanduser(program)  # noqa: PTH111  (Path's raises for ~nobody)
    if "/" not in program and not path.is_file() and (found := shutil.which(program)):
        return Path(found).absolute()
    return path


def run(command: Sequence[str], folder: Path, timeout_s: float | None = None) -> Printout:
    """Raises OSError if it cannot start. In a supervised child, the supervisor keeps the time."""
    finished = subprocess.run(
        [locate(command[0], folder), *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=users_environment(),
        timeout=timeout_s,
        check=False,
    )
    return Printout.of(finished.returncode, finished.stdout)


def why_not_started(error: OSError) -> str:
    return f"Cannot run {error.filename}: {error.strerror}"
