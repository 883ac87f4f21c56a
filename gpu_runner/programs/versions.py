"""The version of a program: what the user states, what a command prints, or a hash of its files."""

import glob
import hashlib
import subprocess
from pathlib import Path

from tilewright.core.files import digest
from tilewright.gpu_runner.programs import commands
from tilewright.gpu_runner.programs.description import Description
from tilewright.gpu_runner.programs.templates import fill, named_in
from tilewright.gpu_runner.supervision.processes import how_it_ended

_TIMEOUT_S = 60.0
_END_BYTES = 16 << 20  # ckProfiler has gigabytes. A linker puts its build id near the start.
_SOURCE_SUFFIXES = (".py", ".sh", ".pl", ".c", ".cc", ".cpp", ".cu", ".hip", ".h", ".hpp")
_OF_A_TIMING = (
    *("program", "arguments", "name", "spellings", "build"),
    *("output", "time", "unit", "failures", "method"),
)


def version_of(described: Description) -> str:
    entry, stated = described.entry, described.version
    if not described.folder.is_dir():
        raise entry.fault(f"There is no folder {described.folder}", "folder")
    program = _fixed_program(described)
    files = _sources(described)
    if isinstance(stated, list):
        stated = _printed(described, stated) if stated else ""
    if stated:
        return f"{stated}+{_hash(files)}" if files else stated
    scripts = _scripts(described)
    # A program that is given a script is an interpreter, which differs from host to host.
    files += scripts or filter(None, [program])
    return f"{entry.name}+{_hash(files, *map(entry.table.get, _OF_A_TIMING))}"


def _fixed_program(described: Description) -> Path | None:
    """The program, if all instances share it and no build makes it. It must be there."""
    if described.build or named_in([described.program]):
        return None
    if not (path := commands.locate(described.program, described.folder)).is_file():
        cause = f"{described.program} is not in {described.folder} or on the PATH. Give its path"
        raise described.entry.fault(cause, "program")
    return path


def _sources(described: Description) -> list[Path]:
    files = []
    for pattern in described.sources:
        names = glob.glob(pattern, root_dir=described.folder, recursive=True)  # noqa: PTH207
        found = [path for name in sorted(names) if (path := described.folder / name).is_file()]
        if not found:
            raise described.entry.fault(f"No file in {described.folder} is {pattern}", "sources")
        files += found
    return files


def _scripts(described: Description) -> list[Path]:
    """Source files that the commands name. Any other file among the arguments may be a log."""
    words = [described.program, *described.arguments, *described.build]
    names = [word for word in words if word.endswith(_SOURCE_SUFFIXES)]
    names += [word for word in described.build[:1] if word.startswith(".")]
    return [path for name in names if (path := described.folder / name).is_file()]


def _printed(described: Description, templates: list[str]) -> str:
    command = [fill(each, {"program": described.program}, {}) for each in templates]
    try:
        printout = commands.run(command, described.folder, _TIMEOUT_S)
    except OSError as error:
        cause = commands.why_not_started(error)
    except subprocess.TimeoutExpired:
        cause = f"{command[0]} gave no answer in {_TIMEOUT_S:g} s"
    else:
        first = next((line.strip() for line in printout.lines if line.strip()), "")
        if first and not printout.code:
            return first.removeprefix("version ")[:200]
        ended = f"ended with {how_it_ended(printout.code)}" if printout.code else "printed nothing"
        cause = printout.explaining(f"{' '.join(command)} {ended}")
    raise described.entry.fault(f'{cause}. Mend that, or state one: version = "1.0"', "version")


def _hash(files: list[Path], *settings: object) -> str:
    total = hashlib.sha256(digest(*settings).encode())
    for path in files:
        with path.open("rb") as file:
            total.update(file.read(_END_BYTES))
            total.update(
                str(file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))).encode()
            )
            total.update(file.read())
    return total.hexdigest()[:8]
