"""The version of a program: what the user states, what a command prints, or a hash of its files."""

import glob
import hashlib
import subprocess
from pathlib import Path

from tilewright.core.files import stable_hash
from tilewright.gpu_runner.processes.child import describe_exit
from tilewright.gpu_runner.programs import commands
from tilewright.gpu_runner.programs.description import ProgramDescription
from tilewright.gpu_runner.programs.expressions import fill_template, placeholders_in

_TIMEOUT_S = 60.0
_END_BYTES = 16 << 20  # ckProfiler has gigabytes. A linker puts its build id near the start.
_SOURCE_SUFFIXES = (".py", ".sh", ".pl", ".c", ".cc", ".cpp", ".cu", ".hip", ".h", ".hpp")
_TIMING_SETTINGS = (
    *("program", "arguments", "name", "spellings", "build"),
    *("output", "time", "unit", "failures", "method"),
)


def program_version(described: ProgramDescription) -> str:
    entry, stated = described.entry, described.version
    if not described.folder.is_dir():
        raise entry.error(f"There is no folder {described.folder}", "folder")
    program = _fixed_program(described)
    files = _source_files(described)
    if isinstance(stated, list):
        stated = _version_from_command(described, stated) if stated else ""
    if stated:
        return f"{stated}+{_hash_files(files)}" if files else stated
    scripts = _scripts(described)
    # A program that is given a script is an interpreter, which differs from host to host.
    files += scripts or filter(None, [program])
    return f"{entry.name}+{_hash_files(files, *map(entry.table.get, _TIMING_SETTINGS))}"


def _fixed_program(described: ProgramDescription) -> Path | None:
    """The program, if all instances share it and no build makes it. It must be there."""
    if described.build or placeholders_in([described.program]):
        return None
    if not (path := commands.locate(described.program, described.folder)).is_file():
        cause = f"{described.program} is not in {described.folder} or on the PATH. Give its path"
        raise described.entry.error(cause, "program")
    return path


def _source_files(described: ProgramDescription) -> list[Path]:
    files = []
    for pattern in described.sources:
        names = glob.glob(pattern, root_dir=described.folder, recursive=True)  # noqa: PTH207
        found = [path for name in sorted(names) if (path := described.folder / name).is_file()]
        if not found:
            raise described.entry.error(f"No file in {described.folder} is {pattern}", "sources")
        files += found
    return files


def _scripts(described: ProgramDescription) -> list[Path]:
    """Source files that the commands name. Any other file among the arguments may be a log."""
    words = [described.program, *described.arguments, *described.build]
    names = [word for word in words if word.endswith(_SOURCE_SUFFIXES)]
    names += [word for word in described.build[:1] if word.startswith(".")]
    return [path for name in names if (path := described.folder / name).is_file()]


def _version_from_command(described: ProgramDescription, templates: list[str]) -> str:
    command = [fill_template(each, {"program": described.program}, {}) for each in templates]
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
        ended = f"ended with {describe_exit(printout.code)}" if printout.code else "printed nothing"
        cause = printout.explaining(f"{' '.join(command)} {ended}")
    raise described.entry.error(f'{cause}. Mend that, or state one: version = "1.0"', "version")


def _hash_files(files: list[Path], *settings: object) -> str:
    total = hashlib.sha256(stable_hash(*settings).encode())
    for path in files:
        with path.open("rb") as file:
            total.update(file.read(_END_BYTES))
            total.update(
                str(file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))).encode()
            )
            total.update(file.read())
    return total.hexdigest()[:8]
