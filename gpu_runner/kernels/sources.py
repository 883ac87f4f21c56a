"""Hashes of kernel source code, for kernel versions and build cache keys, and the cache's folder.

A hash covers the syntax tree, so comments, docstrings and formatting do not affect it. Import
statements are dropped, and each use of an imported name is replaced by what it refers to. Files can
therefore be renamed or moved, and imports rewritten, but binding a name to other code is a change.
"""

import ast
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = __name__.rpartition(".")[0]
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")


def cache_folder() -> Path:
    if folder := os.environ.get("TILEWRIGHT_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tilewright")


def source_hash(module: str) -> str:
    """Return 8 hex digits for a module of this package, such as `triton.gemm`.

    The modules of this package that it uses, directly or not, are included.
    """
    return _built_in_sources().hash(f"{_PACKAGE}.{module}")[:8]


def has_source(module: str) -> bool:
    """Return whether this package has a module, such as `triton.gemm_sm_90`."""
    return f"{_PACKAGE}.{module}" in _built_in_sources().paths


def python_hash(files: Mapping[Path, bytes], folder: Path) -> str:
    """Return 16 hex digits for a user's Python files, which import each other from `folder`.

    Every file counts, even one whose names are never used, since importing it ran its code. So does
    a file outside `folder`, such as a kernel from an installed package.
    """
    paths = {
        _module_name(path.relative_to(folder))
        if path.is_relative_to(folder)
        else f"<{index}>": path
        for index, path in enumerate(files)
    }
    sources = _SourceSet(paths, files.__getitem__)
    return _sha256(sorted(map(sources.hash, paths)))[:16]


@cache
def _built_in_sources(folder: Path = Path(__file__).parent) -> "_SourceSet":
    files = (path.relative_to(folder) for path in folder.rglob("*.py"))
    paths = {f"{_PACKAGE}.{_module_name(file)}": folder / file for file in files}
    del paths[__name__]  # it names builds, and has no effect on them
    return _SourceSet(paths, Path.read_bytes)


def _module_name(file: Path) -> str:
    return ".".join(file.parts).removesuffix(".py").removesuffix(".__init__")


def _sha256(value: object) -> str:
    # Unlike repr, ascii does not depend on the Unicode version of the interpreter.
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class _SourceSet:
    """Python modules that may import each other. Each is parsed when it is first needed."""

    def __init__(self, paths: Mapping[str, Path], read: Callable[[Path], bytes]) -> None:
        self.paths = paths
        self._tree = cache(lambda module: ast.parse(read(paths[module])))
        self._imports = cache(self._find_imports)
        self._summary = cache(self._summarise)
        self.hash = cache(self._hash)

    def _hash(self, root: str) -> str:
        """Hash `root` and the modules that it uses, which are numbered in order of first use."""
        modules, summaries = [root], []
        for module in modules:
            code_hash, used = self._summary(module)
            modules += [name for name in used if name not in modules]
            summaries.append((code_hash, [modules.index(name) for name in used]))
        return _sha256(summaries)

    def _find_imports(self, module: str) -> dict[str, list[str]]:
        """Map each name that a module imports, in any scope, to the dotted names bound to it."""
        imports = defaultdict(list)
        package = module.split(".")[: None if self.paths[module].stem == "__init__" else -1]
        for node in _statements(self._tree(module)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    imports[alias.asname or top].append(alias.name if alias.asname else top)
            elif isinstance(node, ast.ImportFrom):
                origin = package[: len(package) + 1 - node.level] if node.level else []
                for alias in node.names:
                    target = ".".join(filter(None, (*origin, node.module, alias.name)))
                    imports[alias.asname or alias.name].append(target)
        return {name: list(dict.fromkeys(targets)) for name, targets in imports.items()}

    def _resolve(
        self, target: str, attributes: list[str], seen: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, list[str]]]:
        """Yield the module that defines `target.attributes`, or "", and its name within that."""
        module, names = ".".join((target, *attributes)), list[str]()
        while module and module not in self.paths:
            module, _, name = module.rpartition(".")
            names.insert(0, name)
        if not module and target.startswith("tilewright."):
            names = names[target.count(".") :]  # Tilewright's helpers may move between its modules
        reexports = self._imports(module).get(names[0], []) if module and names else []
        if not reexports or names == ["*"] or target in seen:
            yield module, names
        else:
            for origin in reexports:
                yield from self._resolve(origin, names[1:], (*seen, target))

    def _summarise(self, module: str) -> tuple[str, list[str]]:
        """Return the hash of one module's code, and the modules of the set that it uses."""
        imports, used = self._imports(module), dict[str, int]()

        def references(name: str, attributes: list[str]) -> list[tuple[int, list[str]]]:
            return [
                (used.setdefault(owner, len(used)) if owner else -1, member)
                for target in imports[name]
                for owner, member in self._resolve(target, attributes)
            ]

        def plain(node: Any) -> Any:
            """Convert a tree to lists and tuples that are the same in every Python version."""
            if isinstance(node, list):
                return [plain(item) for item in node if not _has_no_effect(item)]
            if not isinstance(node, ast.AST):
                return node
            base, attributes = node, list[str]()
            while isinstance(base, ast.Attribute):
                attributes, base = [base.attr, *attributes], base.value
            if isinstance(base, ast.Name) and base.id in imports:
                return "import", references(base.id, attributes)
            if isinstance(node, ast.JoinedStr):
                return "f-string", plain(_string_parts(node))
            # Newer versions add fields, which are empty unless the new syntax is used.
            names = (name for name in sorted(node._fields) if name not in _IGNORED_FIELDS)
            fields = ((name, plain(getattr(node, name, None))) for name in names)
            return type(node).__name__, [field for field in fields if field[1] not in (None, [])]

        code = plain(self._tree(module)), references("*", []) if "*" in imports else []
        return _sha256(code), list(used)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _has_no_effect(node: object) -> bool:
    """Return whether a node is an import, a docstring, `pass`, or an `if TYPE_CHECKING` block."""
    if isinstance(node, ast.If):
        is_for_types = ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")
        return is_for_types and not node.orelse
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)


def _string_parts(string: ast.JoinedStr) -> list[object]:
    """Return an f-string's fields and the text between them, which versions split differently."""
    parts: list[object] = []
    for node in string.values:
        part = node.value if isinstance(node, ast.Constant) else node
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return [part for part in parts if part != ""]
