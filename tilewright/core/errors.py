"""The one exception that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class TilewrightError(Exception):
    """Something the user can put right. The message names the cause and the cure."""


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> TilewrightError:
    """The error for a name that is not one of `known`."""
    choices = sorted(known)
    close = get_close_matches(name.lower(), choices, n=1, cutoff=0.7)
    hint = f" Did you mean {close[0]}?" if close else ""
    return TilewrightError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
