"""Runs a user's Python file and calls its functions. Any fault names the file and the line."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from tilewright.core.errors import TilewrightError


class DescriptionError(TilewrightError):
    """A fault whose message already says where it is."""


class UserScript:
    """The modules that it imports from its own folder are its own: no other script sees them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sources = {path: path.read_bytes()}
        module = ModuleType(f"tilewright_{path.stem}")
        module.__file__ = str(path)
        self.names: Mapping[str, Any] = vars(module)
        with self._importing(module), self.locating_errors():
            exec(compile(self.sources[path], path, "exec", dont_inherit=True), vars(module))

    def call(self, name: str, **offered: object) -> Any:
        """Call one of its functions with those of `offered` that the function names."""
        wanted = self.parameters(name, *offered)
        with self.locating_errors(name):
            return self.names[name](**{each: offered[each] for each in wanted})

    def parameters(self, name: str, *offered: str, advice: str = "") -> list[str]:
        """The parameters of one of its functions, which must all be among `offered`."""
        if not inspect.isfunction(function := self.names[name]):
            raise self.error(name, "It must be a plain Python function")
        wanted = list(inspect.signature(function).parameters)
        if strangers := [each for each in wanted if each not in offered]:
            cause = f"It cannot take {strangers[0]}, only any of: {', '.join(offered)}."
            raise self.error(name, f"{cause} {advice}".strip())
        return wanted

    def error(self, name: str, cause: object) -> DescriptionError:
        """An error at the line that defines `name`."""
        lines = enumerate(self.sources[self.path].decode(errors="replace").splitlines(), 1)
        openings = (f"def {name}(", f"{name} ", f"{name}=", f"{name}:")
        number = next((number for number, line in lines if line.startswith(openings)), None)
        return _error_at(self.path, number, f"{name}: {cause}")

    @contextmanager
    def locating_errors(self, name: str = "") -> Iterator[None]:
        """Lay an exception at the user's last line that led to it, or else at `name`."""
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
            if theirs := [frame for frame in frames if self._owns(frame.filename)]:
                raise _error_at(theirs[-1].filename, theirs[-1].lineno, cause) from error
            raise self.error(name, cause) from error

    def _owns(self, file: str) -> bool:
        """Whether a file is this one or a neighbour, which may have failed to import."""
        return Path(file) in self.sources or Path(file).parent == self.path.parent

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        folder, before = self.path.parent, set(sys.modules)
        # Compiled bytecode is trusted by a time in whole seconds, which a quick edit defeats.
        kept_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.append(str(folder))
        sys.modules[module.__name__] = module
        try:
            yield
        finally:
            sys.dont_write_bytecode = kept_bytecode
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
    place = f"{file}, line {line}" if line else file
    return DescriptionError(f"{place}: {cause.rstrip('.')}. See docs/own-kernels.md.")
