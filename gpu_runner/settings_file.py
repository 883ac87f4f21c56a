"""Reads `tilewright.toml` and its `[families.NAME]` tables without Pydantic, for bare GPU hosts."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.families import is_vendor
from tilewright.core.files import find_settings_file, home_folder
from tilewright.formats.text import read_lines

SETTINGS_NAME = "tilewright.toml"

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", list: "a list", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class SettingsFile:
    """A parsed settings file. It keeps its text so that errors can give line numbers."""

    path: Path
    tables: Mapping[str, Any]
    text: str

    @classmethod
    def read(cls, path: Path, unicode_only: bool = True) -> Self:
        """Parse the file. Reading a legacy encoding needs a package that a bare host lacks."""
        text = "".join(read_lines(path, unicode_only=unicode_only))
        try:
            return cls(path.absolute(), tomllib.loads(text), text)
        except tomllib.TOMLDecodeError as error:
            raise TilewrightError(f"{path} is not valid TOML: {error}.") from error

    @classmethod
    def of_host(cls) -> Self | None:
        """Read the file in the current folder, or else in the home, if either has one."""
        path = find_settings_file(home_folder(), SETTINGS_NAME)
        return cls.read(path) if path else None

    def families(self) -> list["FamilySettings"]:
        """Return the `[families.NAME]` tables. Only their names are checked here."""
        tables = self.tables.get("families", {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise TilewrightError(
                f"{self.path}: families: Give each a table of its own, [families.NAME]."
            )
        families = [FamilySettings(name, table, self) for name, table in tables.items()]
        for family in families:
            # The name becomes part of a C++ namespace and of a Python function's name.
            if not re.fullmatch("[a-z][a-z0-9_]{0,63}", family.name):
                raise family.error("A family's name has lower-case letters, digits and _ only")
            if family.name in BUILT_IN_FAMILIES or is_vendor(family.name):
                raise family.error("That name is kept for a built-in family. Choose another")
        return families


@dataclass(frozen=True)
class FamilySettings:
    """One `[families.NAME]` table, with getters that check types."""

    name: str
    table: Mapping[str, Any]
    file: SettingsFile

    @property
    def folder(self) -> Path:
        """The folder that the table's paths are relative to."""
        return self.file.path.parent

    def error(self, cause: object, key: str = "") -> TilewrightError:
        """Return an error that names the file, and the line of `key` or else of the table."""
        text, name = self.file.text, rf"[\"']?{re.escape(self.name)}[\"']?[ \t]*[].=]"
        match = re.search(rf"families[ \t]*\.[ \t]*{name}", text) or re.search(
            rf"(?m)^[ \t]*{name}", text
        )
        if match and key in self.table:
            setting = re.compile(rf"^[ \t]*{re.escape(key)}[ \t]*=", re.MULTILINE)
            match = setting.search(text, match.end()) or match
        line = text.count("\n", 0, match.start()) + 1 if match else None
        location = f"{self.file.path}, line {line}" if line else self.file.path
        dotted = ".".join(filter(None, ("families", self.name, key)))
        return TilewrightError(f"{location}: {dotted}: {str(cause).rstrip('.')}.")

    @contextmanager
    def locating_errors(self, key: str) -> Iterator[None]:
        """Add the file and the line of `key` to a TilewrightError raised in the block."""
        try:
            yield
        except TilewrightError as error:
            raise self.error(error, key) from error

    def allow_only(self, *keys: str) -> None:
        """Raise if the table has any key but `kind` and `keys`."""
        for key in self.table:
            if key not in ("kind", *keys):
                raise self.error(unknown_name_error("setting", key, ("kind", *keys)), key)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Return the value of `key`, which is required if it has no default."""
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
        """Return the path that `key` gives, relative to the settings file. It need not exist."""
        return self.folder / Path(self.get(key, str)).expanduser()
