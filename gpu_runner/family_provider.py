"""The interface that users' kernels and users' programs both implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from tilewright.core.families import Family
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.settings_file import FamilySettings
from tilewright.gpu_runner.timing import TimingUpdate

DeviceTask = Callable[[Backend, Sequence[Instance]], Iterator[TimingUpdate]]


class FamilyProvider(ABC):
    """Describes, builds and times one family from the settings.

    The constructor checks the family's table. It reads and runs none of the user's other files.
    """

    backends: tuple[str, ...]

    def __init__(self, settings: FamilySettings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def family(self) -> Family:
        """The family's axes and legality rules. This needs no device."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the family's definition, equal on all hosts that have the same definition."""

    @abstractmethod
    def version(self, backend: str) -> str:
        """Return the version of the software that this host would time on `backend`."""

    def prepare(self, instances: Sequence[Instance], target: Target) -> None:  # noqa: B027
        """Do whatever `jobs` needs of a device. It is called before any timing can be disturbed."""

    def device_task(self, instances: Sequence[Instance]) -> DeviceTask | None:
        """Return what the child is sent to time one problem, unless the settings tell it enough."""
        return None

    @abstractmethod
    def jobs(self, instances: Sequence[Instance], target: Target) -> Sequence[BuildJob]:
        """Return the builds that `instances` need before they can be timed."""

    @abstractmethod
    def time_problem(
        self, backend: Backend, instances: Sequence[Instance]
    ) -> Iterator[TimingUpdate]:
        """Check and time instances of one problem, in the child process that holds the device."""
