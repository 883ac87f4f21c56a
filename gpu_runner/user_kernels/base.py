"""What each kind of own family provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tilewright.core.families.own import OwnFamily
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.supervision.builders import Job
from tilewright.gpu_runner.timing import Report
from tilewright.gpu_runner.user_kernels.entries import Entry


class Own(ABC):
    """Making one checks its table, and neither reads nor runs any other file of the user's."""

    backends: tuple[str, ...]

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @property
    @abstractmethod
    def family(self) -> OwnFamily:
        """Its axes and legality. This needs no device."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of its description, which is the same on every host that has the same one."""

    @abstractmethod
    def version(self, backend: str) -> str:
        """The software that this host would time on that back end."""

    @abstractmethod
    def jobs(self, instances: Sequence[Instance], target: Target) -> Sequence[Job]:
        """What must be built before `instances` are timed."""

    @abstractmethod
    def time_problem(self, backend: Backend, instances: Sequence[Instance]) -> Iterator[Report]:
        """Check and time instances of one problem, in the child process that holds the device."""
