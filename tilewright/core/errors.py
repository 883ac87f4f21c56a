"""Defines the exception for mistakes that a user can correct."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class TilewrightError(Exception):
    """A mistake that the user can correct. The message states the cause and what to do."""


class UsageError(TilewrightError):
    """A flag's value is wrong, which could be told only once the settings were read."""


class DiskFullError(TilewrightError, OSError):
    """A write failed for want of space. It is an OSError too, for code that can do without it."""

    def __str__(self) -> str:
        return (
            f"The disk is full, so {self.filename} cannot be written. Nothing that was stored is "
            "lost: make room, and run the command again."
        )


class NewerFormatError(TilewrightError):
    """A stored file is from a newer release. Unlike a damaged one, it must not be replaced."""


class DamagedSnapshotError(TilewrightError):
    """The database proved to be damaged while it was read. The next attempt builds it again."""


def retry_if_damaged(action: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap `action` so that it is called once more if it finds the database damaged."""

    @wraps(action)
    def retrying(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return action(*args, **kwargs)
        except DamagedSnapshotError:
            return action(*args, **kwargs)

    return retrying


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> TilewrightError:
    """Return the error for a name that is not in `known`, suggesting the closest one."""
    from difflib import get_close_matches  # only errors need it

    choices = sorted(known)
    close = get_close_matches(name.lower(), choices, n=1, cutoff=0.7)
    hint = f" Did you mean {close[0]}?" if close else ""
    return TilewrightError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
