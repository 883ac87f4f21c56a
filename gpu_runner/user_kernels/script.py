"""Runs a user's Python file and calls its functions, with errors that name the file and line."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from tilewright.core.errors import TilewrightError

MANUAL_PAGE = "docs/reference/kernel-descriptions.md"


class DescriptionError(TilewrightError):
    """An error whose message already names a file and a line."""


class UserScript:
    """A user's Python file, run as a module.

    Modules that it imports from its folder are removed from `sys.modules` afterwards, so that no
    other script sees them. `sources` holds the contents of those modules and of the file itself.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sources = {path: path.read_bytes()}
        module = ModuleType(f"tilewright_{path.stem}")
        module.__file__ = str(path)
        self.names: Mapping[str, Any] = vars(module)
        with self._isolated_imports(module), self.locating_errors():
            exec(compile(self.sources[path], path, "exec", dont_inherit=True), vars(module))

    def call(self, name: str, **available: object) -> Any:
        """Call the function `name` with those of the `available` arguments that it declares."""
        declared = self.parameters(name, *available)
        with self.locating_errors(name):
            return self.names[name](**{parameter: available[parameter] for parameter in declared})

    def parameters(self, name: str, *available: str, advice: str = "") -> list[str]:
        """Return the parameters of the function `name`. Raise unless all are `available`."""
        if not inspect.isfunction(function := self.names[name]):
            raise self.error(name, "It must be a plain Python function")
        declared = list(inspect.signature(function).parameters)
        if unknown := [parameter for parameter in declared if parameter not in available]:
            cause = f"It cannot take {unknown[0]}, only any of: {', '.join(available)}."
            raise self.error(name, f"{cause} {advice}".strip())
        return declared

    def error(self, name: str, cause: object) -> DescriptionError:
        """Return an error at the line that defines `name`."""
        lines = enumerate(self.sources[self.path].decode(errors="replace").splitlines(), 1)
        prefixes = (f"def {name}(", f"{name} ", f"{name}=", f"{name}:")
        number = next((number for number, line in lines if line.startswith(prefixes)), None)
        return _error_at(self.path, number, f"{name}: {cause}")

    @contextmanager
    def locating_errors(self, name: str = "") -> Iterator[None]:
        """Report an exception at the innermost line of the user's code, or else at `name`."""
        try:
            with redirect_stdout(sys.stderr):  # a plan may be going to stdout
                yield
        except DescriptionError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, SyntaxError) and error.filename:
                raise _error_at(error.filename, error.lineno, error.msg) from error
            cause = _describe_error(error)
            frames = traceback.extract_tb(error.__traceback__)
            if user_frames := [frame for frame in frames if self._is_user_file(frame.filename)]:
                raise _error_at(user_frames[-1].filename, user_frames[-1].lineno, cause) from error
            raise self.error(name, cause) from error

    def _is_user_file(self, file: str) -> bool:
        """Return whether `file` is a source, or a file beside the script that failed to import."""
        return Path(file) in self.sources or Path(file).parent == self.path.parent

    @contextmanager
    def _isolated_imports(self, module: ModuleType) -> Iterator[None]:
        folder, before = self.path.parent, set(sys.modules)
        # Cached bytecode is validated by a time in whole seconds, so it can miss a quick edit.
        old_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.append(str(folder))
        sys.modules[module.__name__] = module
        try:
            yield
        finally:
            sys.dont_write_bytecode = old_setting
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(folder))]
            del sys.modules[module.__name__]
            for name in sys.modules.keys() - before:
                file = Path(getattr(sys.modules[name], "__file__", None) or "/")
                top = folder / name.partition(".")[0]
                if file == top.with_suffix(".py") or file.is_relative_to(top):
                    self.sources[file] = file.read_bytes()
                    del sys.modules[name]


def _describe_error(error: BaseException) -> str:
    if isinstance(error, TilewrightError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"It needs the Python module {error.name}. Install that on this machine"
    return ": ".join(filter(None, (type(error).__name__, str(error))))


def _error_at(file: object, line: int | None, cause: str) -> DescriptionError:
    location = f"{file}, line {line}" if line else file
    return DescriptionError(f"{location}: {cause.rstrip('.')}. See {MANUAL_PAGE}.")
