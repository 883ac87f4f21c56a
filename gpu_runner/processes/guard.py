"""The script that every child process starts as. It forks the child and kills its descendants.

The guard's stdin comes from the runner, and closes when the runner is done with the child or
dies, even by SIGKILL. The child cannot watch for that itself: it may hang with the GIL held.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _become_child(descriptor: int) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.set_inheritable(descriptor, False)
    with suppress(OSError):  # if memory runs out, the system should kill this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        sys.path[:] = connection.recv()
        from tilewright.gpu_runner.processes.child import child_main

        child_main(connection)


def _kill_when_stdin_closes(child: int) -> None:
    os.read(0, 1)
    with suppress(ProcessLookupError):
        os.kill(child, signal.SIGKILL)


def _adopted_children() -> list[int]:
    children = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((path / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(path.name))
    return children


def _kill_descendants() -> None:
    """Kill all descendants, even in other process groups, such as ninja gives its compilers."""
    with suppress(ChildProcessError):  # raised when none is left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for orphan in _adopted_children():
                with suppress(PermissionError):
                    os.kill(orphan, signal.SIGKILL)
            os.wait()


def main(descriptor: int) -> None:
    # A scheduler signals every process of a job. Ignore that, or the runner would see a crash.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    _prctl(_SET_CHILD_SUBREAPER, 1)
    if (child := os.fork()) == 0:
        return _become_child(descriptor)
    os.close(descriptor)
    threading.Thread(target=_kill_when_stdin_closes, args=(child,), daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill_descendants()
    with suppress(OSError):
        os.write(1, str(os.waitstatus_to_exitcode(ended[1])).encode())
    return os.killpg(0, signal.SIGKILL)  # kills most orphans where they cannot be adopted


if __name__ == "__main__":
    main(int(sys.argv[1]))
