"""A call in a log, and its arguments: the flags of a command, or `name: value` pairs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem

_FLAG = re.compile(r"(--[A-Za-z]\w*|-[^\d\s.-])=?(.*)")
_PAIR = re.compile(r"""\b(\w+)["']?\s*[:=]\s*["']?([\w.+-]+(?:,\d{3}\b)*)""")
_END_OF_COMMAND = re.compile(r"\s(?:#|\d?>|&&|\|)|;")
_PUNCTUATION = "\"'`,()[]{}"


@dataclass(frozen=True)
class Call:
    problem: Problem
    count: int = 1
    stands_in: bool = False  # its shape is wanted only if the file holds nothing better


@dataclass(frozen=True)
class Fields:
    """Each method takes all the spellings of one argument. A message uses the first."""

    values: Mapping[str, str]

    @classmethod
    def of_flags(cls, command: str) -> Self:
        """Reads `-m 8`, `-m8`, `--sizem 8` and `--sizem=8`. A flag with no value has ''."""
        values: dict[str, str] = {}
        awaiting = None
        for spelled in _END_OF_COMMAND.split(command)[0].split():
            word = spelled.strip(_PUNCTUATION)
            if flag := _FLAG.fullmatch(word):
                name = flag[1].lstrip("-")
                values[name] = flag[2].strip(_PUNCTUATION)
                awaiting = None if flag[2] else name
            elif awaiting:
                values[awaiting], awaiting = word, None
        return cls(values)

    @classmethod
    def of_pairs(cls, text: str) -> Self:
        """Names are put in lower case. The first mention counts."""
        return cls({name.lower(): value for name, value in reversed(_PAIR.findall(text))})

    def text(self, *names: str) -> str | None:
        return next((self.values[name] for name in names if name in self.values), None)

    def is_on(self, *names: str) -> bool:
        text = self.text(*names)
        return text is not None and text.lower() not in ("0", "false", "no", "none")

    def size(self, *names: str, usual: int | None = None) -> int:
        text = self.text(*names)
        if text is None and usual is not None:
            return usual
        if not text:
            raise TilewrightError(f"{names[0]} is missing")
        if not re.fullmatch("[0-9]{1,19}", text):
            raise TilewrightError(f"{names[0]} is not a whole number")
        return int(text)
