"""Runs a user's function in a child process without launching its kernels, to see what they are.

The function's inputs are real, on the GPU if this host has one and otherwise in its memory, so a
host with no GPU can plan and compile for one.
"""

import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.autotuned.function import describe_error
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TIMEOUT_S = 180.0  # for one call, which may be the one that imports torch


class Inspector:
    """A child process that calls functions on request. After a crash the next call starts another.

    `environment` can choose its GPU.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment, self._lock = environment, threading.Lock()
        self._child: ChildProcess | None = None

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def start(self) -> ChildProcess:
        """Start the child without waiting for it, since importing torch takes seconds."""
        if not self._child:
            self._child = ChildProcess(_inspector_main, environment=self._environment)
            self._close_child = weakref.finalize(self, self._child.close)
        return self._child

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Return what `function` returns in the child. Raise ChildDied if it crashes or hangs."""
        with self._lock:
            child = self.start()
            try:
                child.send((function, args, kwargs))
                answer: Result = child.receive(_TIMEOUT_S)
                if isinstance(answer, ChildDied):
                    raise answer
            except BaseException as error:
                self.close()
                raise ChildDied(str(error)) if isinstance(error, TimeoutError) else error from None
        if isinstance(answer, TilewrightError):
            raise answer
        return answer

    def close(self) -> None:
        if self._child:
            self._close_child()
        self._child = None


def _inspector_main(connection: Connection) -> None:
    from tilewright.gpu_runner.autotuned.dry_runs import prepare_process

    prepare_process()
    while True:
        function, args, kwargs = connection.recv()
        try:
            answer: Any = function(*args, **kwargs)
        except TilewrightError as error:
            answer = TilewrightError(str(error))
        except Exception as error:  # the GPU's context may be corrupt
            answer = ChildDied(describe_error(error))
        connection.send(answer)
