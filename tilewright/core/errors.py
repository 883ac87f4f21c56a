"""Defines the exception for mistakes that a user can correct."""

from collections.abc import Iterable


class TilewrightError(Exception):
    """A mistake that the user can correct. The message states the cause and what to do."""


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> TilewrightError:
    """Return the error for a name that is not in `known`, suggesting the closest one."""
    from difflib import get_close_matches  # only errors need it

    choices = sorted(known)
    close = get_close_matches(name.lower(), choices, n=1, cutoff=0.7)
    hint = f" Did you mean {close[0]}?" if close else ""
    return TilewrightError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
