"""What each kind of own family provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tilewright.core.families import UserFamily
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import TimingUpdate


class FamilyProvider(ABC):
    """Making one checks its table, and neither reads nor runs any other file of the user's."""

    backends: tuple[str, ...]

    def __init__(self, entry: FamilySettings) -> None:
        self.entry = entry

    @property
    @abstractmethod
    def family(self) -> UserFamily:
        """Its axes and legality. This needs no device."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of its description, which is the same on every host that has the same one."""

    @abstractmethod
    def version(self, backend: str) -> str:
        """The software that this host would time on that back end."""

    @abstractmethod
    def jobs(self, instances: Sequence[Instance], target: Target) -> Sequence[BuildJob]:
        """What must be built before `instances` are timed."""

    @abstractmethod
    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        """Check and time instances of one problem, in the child process that holds the device."""
