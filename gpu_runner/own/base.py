"""What each kind of own family provides."""

from abc import ABC, abstractmethod

from gpu_runner.own.entries import Entry
from workloads.families.own import OwnFamily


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
