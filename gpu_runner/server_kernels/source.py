"""Runs single functions from a package's source files, without importing the package.

Importing a server needs its compiled extensions and many other packages, and may start a GPU. Here
a module's top-level statement runs only when a name that it binds is first used, and stand-ins take
the place of the names that would need the rest of the server.
"""

import ast
import builtins
import importlib.util
import tokenize
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class SourcePackage:
    """The modules of one package. A stand-in replaces its name in every one of them.

    With `replace_kernel`, each `@triton.jit` function is replaced by what that returns for it.
    """

    def __init__(
        self,
        folder: Path,
        stand_ins: Mapping[str, object],
        replace_kernel: Callable[[Any], object] | None = None,
    ) -> None:
        self.folder, self.stand_ins, self.replace_kernel = folder, stand_ins, replace_kernel
        self.builtins = {**vars(builtins), "__import__": self._import}
        self._modules: dict[str, SourceModule] = {}

    def module(self, name: str) -> "SourceModule":
        """Return the module with this full dotted name. None of its statements has run yet."""
        if name not in self._modules:
            if not (path := self.find_file(name)):
                raise ModuleNotFoundError(f"it has no module {name}")
            self._modules[name] = SourceModule(_Globals(self, name, path))
        return self._modules[name]

    def find_file(self, name: str) -> Path | None:
        stem = self.folder.joinpath(*name.split(".")[1:])
        return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)

    def _import(
        self,
        name: str,
        scope: Mapping[str, Any] | None = None,
        local_scope: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> object:
        if level and scope:
            name = importlib.util.resolve_name("." * level + name, scope["__package__"])
        if name.partition(".")[0] != self.folder.name:
            return builtins.__import__(name, None, None, fromlist or ())
        if fromlist and all(each in self.stand_ins for each in fromlist):
            return type("StandIns", (), {each: self.stand_ins[each] for each in fromlist})
        return self.module(name if fromlist else self.folder.name)


class SourceModule:
    """A module whose attributes are defined on first use."""

    def __init__(self, scope: "_Globals") -> None:
        self._scope = scope

    def __getattr__(self, name: str) -> Any:
        try:
            return self._scope[name]
        except _Unbound:
            package, child = self._scope.package, f"{self._scope['__name__']}.{name}"
            if package.find_file(child):
                return package.module(child)
            raise AttributeError(f"{self._scope['__name__']} has no {name}") from None

    @contextmanager
    def replacing(self, **values: object) -> Iterator[None]:
        """Give these global names of the module other values during the block."""
        before = {name: getattr(self, name) for name in values}
        self._scope.update(values)
        try:
            yield
        finally:
            self._scope.update(before)


class _Unbound(KeyError):
    """No statement binds the name. Python then looks among the builtins."""


class _Globals(dict[str, Any]):
    """A module's global names. Python calls `__missing__` for one that is not defined yet."""

    def __init__(self, package: SourcePackage, name: str, path: Path) -> None:
        parent = name if path.name == "__init__.py" else name.rpartition(".")[0]
        super().__init__(
            __name__=name, __package__=parent, __file__=str(path), __builtins__=package.builtins
        )
        self.package = package
        with tokenize.open(path) as file:
            body = ast.parse(file.read(), path).body
        self._futures = [
            s for s in body if isinstance(s, ast.ImportFrom) and s.module == "__future__"
        ]
        self._statements: dict[str, list[ast.stmt]] = {}
        for statement in (part for whole in body for part in _one_import_each(whole)):
            for bound in set(_bound_names(statement)):
                self._statements.setdefault(bound, []).append(statement)

    def __missing__(self, name: str) -> Any:
        if name in self.package.stand_ins:
            self[name] = self.package.stand_ins[name]
        else:
            statements = self._statements.pop(name, [])
            try:
                for statement in statements:
                    self._run(statement)
            except Exception:
                self._statements[name] = statements  # so that the next use gives the same error
                raise
        if name not in self:
            raise _Unbound(name)
        return self[name]

    def _run(self, statement: ast.stmt) -> None:
        # With the real file name and line numbers, Triton finds a kernel's text in the file.
        module = ast.Module([*self._futures, statement], [])
        exec(compile(module, self["__file__"], "exec", dont_inherit=True), self)
        if not isinstance(statement, ast.FunctionDef) or not _is_kernel(statement):
            return
        # Triton's compiler copies the globals, so all that a kernel uses must be defined by then.
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in {
                *self._statements,
                *self.package.stand_ins,
            }:
                self[node.id]
        if self.package.replace_kernel:
            self[statement.name] = self.package.replace_kernel(self[statement.name])


def _is_kernel(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(each).startswith("triton.jit") for each in function.decorator_list)


def _one_import_each(statement: ast.stmt) -> Iterator[ast.stmt]:
    """Split an import of several names, so that using one does not load the others."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        yield statement
        return
    for alias in statement.names:
        single = copy(statement)
        single.names = [alias]
        yield single


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)
