"""What a back end needs from a vendor's library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.kernel import CannotRun, Kernel


class Library(Protocol):
    family: str
    version: str

    def prepare(self, problem: Problem) -> Kernel:
        """The kernel may be used until this is called again."""


class LibraryError(Exception):
    """A call failed. The context may be spoiled, so the process must not go on."""


@dataclass
class _Missing:
    family: str
    reason: str
    version: str = "not installed"

    def prepare(self, problem: Problem) -> Kernel:
        raise CannotRun(self.reason)


def load(family: str, title: str, opener: Callable[[], Library]) -> Library:
    """The library; or, if it does not load, one whose instances are recorded as unsupported."""
    try:
        return opener()
    except (ImportError, RuntimeError, OSError, LibraryError) as error:
        return _Missing(family, f"{title} did not load: {str(error).splitlines()[0]}")
