"""Finds a program's version: stated in the settings, printed by a command, or a hash of files."""

import glob
import hashlib
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.files import stable_hash
from tilewright.gpu_runner.programs import commands
from tilewright.gpu_runner.programs.description import ProgramDescription
from tilewright.gpu_runner.programs.expressions import fill_template

_END_BYTES = 16 << 20  # hashed from each end of a file, as ckProfiler has gigabytes
_SOURCE_SUFFIXES = (".py", ".sh", ".pl", ".c", ".cc", ".cpp", ".cu", ".hip", ".h", ".hpp")
_TIMING_SETTINGS = (
    *("program", "arguments", "name", "spellings", "build"),
    *("output", "time", "unit", "failures", "method"),
)


def program_version(description: ProgramDescription) -> str:
    settings, stated = description.settings, description.version
    if not description.folder.is_dir():
        raise settings.error(f"There is no folder {description.folder}", "folder")
    program = _fixed_program(description)
    files = _source_files(description)
    if isinstance(stated, list):
        stated = _version_from_command(description, stated) if stated else ""
    if stated:
        return f"{stated}+{_hash_files(files)}" if files else stated
    scripts = _scripts(description)
    # A program that is given a script is an interpreter, which differs from host to host.
    files += scripts or filter(None, [program])
    return f"{settings.name}+{_hash_files(files, *map(settings.table.get, _TIMING_SETTINGS))}"


def _fixed_program(description: ProgramDescription) -> Path | None:
    """Return the program if all instances share it and no build makes it. It must exist."""
    if description.build or description.placeholders(description.program):
        return None
    if not (path := commands.locate(description.program, description.folder)).is_file():
        cause = (
            f"{description.program} is not in {description.folder} or on the PATH. Give its path"
        )
        raise description.settings.error(cause, "program")
    return path


def _source_files(description: ProgramDescription) -> list[Path]:
    files = []
    for pattern in description.sources:
        names = glob.glob(pattern, root_dir=description.folder, recursive=True)  # noqa: PTH207
        matches = [path for name in sorted(names) if (path := description.folder / name).is_file()]
        if not matches:
            raise description.settings.error(
                f"No file in {description.folder} is {pattern}", "sources"
            )
        files += matches
    return files


def _scripts(description: ProgramDescription) -> list[Path]:
    """Return the source files that the commands name. Any other file there may be a log."""
    words = [description.program, *description.arguments, *description.build]
    names = [word for word in words if word.endswith(_SOURCE_SUFFIXES)]
    names += [word for word in description.build[:1] if word.startswith(".")]
    return [path for name in names if (path := description.folder / name).is_file()]


def _version_from_command(description: ProgramDescription, templates: list[str]) -> str:
    command = [
        fill_template(template, {"program": description.program}, {}) for template in templates
    ]
    try:
        first, *_ = commands.answer(command, description.folder)
    except TilewrightError as error:
        cause = f'{error}. Fix that, or state one: version = "1.0"'
        raise description.settings.error(cause, "version") from error
    return first.removeprefix("version ")[:200]


def _hash_files(files: list[Path], *settings: object) -> str:
    """Hash the settings, and both ends of each file. A linker puts its build id near the start."""
    total = hashlib.sha256(stable_hash(*settings).encode())
    for path in files:
        with path.open("rb") as file:
            total.update(file.read(_END_BYTES))
            total.update(
                str(file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))).encode()
            )
            total.update(file.read())
    return total.hexdigest()[:8]
