"""A compiler that fails on purpose. This module imports little, since each child imports it."""

import errno
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from tilewright.gpu_runner.kernel import CannotRun


@dataclass(frozen=True)
class BadBuild:
    folder: Path
    behaviour: str

    def is_built(self):
        return (self.folder / self.behaviour).exists()

    def run(self):
        match self.behaviour:
            case "abort":
                os.write(2, b"LLVM ERROR: out of luck\n")
                os.abort()
            case "hang":
                time.sleep(3600)
            case "exhaust":
                os.kill(os.getpid(), signal.SIGKILL)
            case "refuse":
                raise CannotRun("line 3: no such name")
            case "fill":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            case "wait":
                while not (self.folder / "go").exists():
                    time.sleep(0.01)
        (self.folder / self.behaviour).write_text(str(os.nice(0)))


@dataclass(frozen=True)
class LoggedBuild:
    """Appends its name to a log. Names with the same first letter are siblings."""

    log: Path
    name: str
    cost: float = 1

    @property
    def sibling_key(self):
        return self.name[0]

    def is_built(self):
        return False

    def run(self):
        with self.log.open("a") as file:
            print(self.name, file=file)
