"""Reads the `[families.NAME]` tables with the standard library, so that a bare runner can."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import is_vendor
from tilewright.core.files import find_settings_file, home_folder
from tilewright.formats.text import read_lines

SETTINGS_NAME = "tilewright.toml"

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", list: "a list", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class FamilySettings:
    """One `[families.NAME]` table, and where it stands."""

    name: str
    table: Mapping[str, Any]
    settings: Path
    text: str  # of the whole file

    def error(self, cause: object, key: str = "") -> TilewrightError:
        """An error that names the file, and the line of `key` or else of the table."""
        name = rf"[\"']?{re.escape(self.name)}[\"']?[ \t]*[].=]"
        found = re.search(rf"families[ \t]*\.[ \t]*{name}", self.text) or re.search(
            rf"(?m)^[ \t]*{name}", self.text
        )
        if found and key in self.table:
            setting = re.compile(rf"^[ \t]*{re.escape(key)}[ \t]*=", re.MULTILINE)
            found = setting.search(self.text, found.end()) or found
        line = self.text.count("\n", 0, found.start()) + 1 if found else None
        place = f"{self.settings}, line {line}" if line else self.settings
        dotted = ".".join(filter(None, ("families", self.name, key)))
        return TilewrightError(f"{place}: {dotted}: {str(cause).rstrip('.')}.")

    def allow_only(self, *keys: str) -> None:
        for key in self.table:
            if key not in ("kind", *keys):
                raise self.error(unknown_name_error("setting", key, ("kind", *keys)), key)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of `key`, which is required if it has no default."""
        value = self.table.get(key, default)
        if value is None:
            raise self.error(f"It needs the setting {key}")
        if not isinstance(value, kind):
            raise self.error(f"It must be {_TYPE_NAMES.get(kind, 'a number')}", key)
        return value

    def strings(self, key: str, default: list[str] | None = None) -> list[str]:
        values = self.get(key, list, default)
        if not all(isinstance(value, str) for value in values):
            raise self.error("It must be a list of strings", key)
        return values

    def path(self, key: str) -> Path:
        """A path, which is relative to the settings file. It need not exist."""
        return self.settings.parent / Path(self.get(key, str)).expanduser()


def find_settings() -> Path | None:
    return find_settings_file(home_folder(), SETTINGS_NAME)


def read_toml(path: Path) -> tuple[dict[str, Any], str]:
    """The settings, and their text."""
    text = "".join(read_lines(path))
    try:
        return tomllib.loads(text), text
    except tomllib.TOMLDecodeError as error:
        raise TilewrightError(f"{path} is not valid TOML: {error}.") from error


def read_family_settings(path: Path) -> list[FamilySettings]:
    settings, text = read_toml(path)
    tables = settings.get("families", {})
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise TilewrightError(f"{path}: families: Give each a table of its own, [families.NAME].")
    entries = [FamilySettings(name, table, path.absolute(), text) for name, table in tables.items()]
    for entry in entries:
        # The name becomes part of a C++ namespace and of a Python function's name.
        if not re.fullmatch("[a-z][a-z0-9_]{0,63}", entry.name):
            raise entry.error("A family's name has lower-case letters, digits and _ only")
        if entry.name in BUILT_IN_FAMILIES or is_vendor(entry.name):
            raise entry.error("That name is kept for a built-in family. Choose another")
    return entries
