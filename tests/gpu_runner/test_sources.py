"""A kernel's version changes with the code that it uses, and with nothing else."""

import shutil
from pathlib import Path

import pytest

from tilewright.core.ops import OPS
from tilewright.gpu_runner.kernels import sources
from tilewright.gpu_runner.kernels.sources import python_hash, source_hash

TILED_OPS = set(OPS) - {"fft"}

MAIN = '''\
"""A kernel."""
import triton.language as tl
from fast import scale
from slow import offset

def kernel(x, BLOCK: tl.constexpr = 16):
    """Scale, then shift."""
    return tl.exp(scale(x)) + offset  # in that order
'''
PROJECT = {
    "main.py": MAIN,
    "fast.py": "def scale(x):\n    return 2 * x\n",
    "slow.py": "offset = 1\ndef scale(x):\n    return x + x\n",
}


def _hash(files, folder=Path("/project")):
    return python_hash({folder / name: text.encode() for name, text in files.items()}, folder)


def _edited(*replacements):
    text = MAIN
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return PROJECT | {"main.py": text}


@pytest.mark.parametrize(
    "replacements",
    [
        [("  # in that order", "\n\n# The end.")],
        [('"""A kernel."""\n', ""), ("Scale, then shift.", "Other words.")],
        [("(x, BLOCK", "(\n\tx,\n\tBLOCK"), ("= 16)", "= (0x10),\n)"), ("\n", "\r\n")],
        [("import triton.l", "import os\nfrom math import floor\nimport triton.l")],
        [("from fast import scale\n", ""), ("def kernel", "from fast import scale\ndef kernel")],
        [("import triton.language as tl", "from triton import language"), ("tl.", "language.")],
        [("from fast import scale", "import fast as f"), ("scale(x)", "f.scale(x)")],
        [
            ("from fast import scale\n", ""),
            ("    return", "    from fast import scale\n    return"),
        ],
        [("def kernel", "if TYPE_CHECKING:\n    import numpy\ndef kernel")],
    ],
    ids=[
        "comments",
        "docstrings",
        "format",
        "unused",
        "order",
        "alias",
        "module",
        "local",
        "types",
    ],
)
def test_comments_formatting_and_imports_keep_the_hash(replacements):
    assert _hash(_edited(*replacements)) == _hash(PROJECT)


def test_the_names_order_and_folder_of_the_files_keep_the_hash():
    main = MAIN.replace("from fast", "from z").replace("from slow", "from parts.a")
    moved = {"parts/a.py": PROJECT["slow.py"], "z.py": PROJECT["fast.py"], "other.py": main}
    assert _hash(moved, Path("/elsewhere")) == _hash(PROJECT)


@pytest.mark.parametrize(
    "files",
    [
        _edited(("16", "32")),
        _edited(("16", "16.0")),
        _edited((": tl.constexpr", "")),
        _edited((" + offset", " - offset")),
        _edited(("def kernel", "@jit\ndef kernel")),
        _edited(("from fast import scale", "from slow import scale")),
        _edited(("import triton.language as tl", "import triton.language.extra.libdevice as tl")),
        PROJECT | {"fast.py": "def scale(x):\n    return 3 * x\n"},
        PROJECT | {"patches.py": "import fast\nfast.scale = abs\n"},
        PROJECT | {"/site-packages/library.py": "TILE = 64\n"},
    ],
    ids=[
        *("constant", "type", "annotation", "operator", "decorator"),
        *("other function", "other library", "helper", "side effect", "installed file"),
    ],
)
def test_a_change_to_the_code_changes_the_hash(files):
    assert _hash(files) != _hash(PROJECT)


@pytest.mark.parametrize(
    "exports", ["from .{} import scale", "from parts.{} import scale", "from .{} import *"]
)
def test_a_name_is_followed_through_a_package(exports):
    def through(module):
        files = {f"parts/{name}": PROJECT[name] for name in ("fast.py", "slow.py")}
        main = "from parts import scale\ny = scale(1)\n"
        return _hash(files | {"main.py": main, "parts/__init__.py": exports.format(module)})

    assert through("fast") != through("slow")


def test_circular_imports_are_hashed():
    files = {"a.py": "from b import x\ny = x\n", "b.py": "from a import x, y\nz = y\n"}
    assert _hash(files) != _hash(files | {"a.py": "from b import x\ny = -x\n"})


def test_tilewrights_helpers_count_by_name_and_not_by_module():
    def using(module, name):
        return _hash({"main.py": f"from tilewright.{module} import {name} as T\nx = T.of(1)\n"})

    assert using("core.ops", "Fft") == using("ops", "Fft") != using("ops", "Gemm")


def test_the_hash_is_the_same_in_every_python_version():
    """The syntax trees of these constructs differ between Python 3.11 and 3.14."""
    text = r"""
class Tile(Base, metaclass=Meta):
    async def name(self, width: int, /, *rest, fill=None, **more) -> str:
        return u"\U0001fae8" f"{self!r:>{width}}" "x" f"{width=}{fill:{width}.{1}f}{{}}{fill:}"
try:
    table = {**base, 1: [x async for x in y if x], b"k": lambda: ..., 2j: a[1:, ::2]}
except* OSError as error:
    match error:
        case Tile(m=1 | 2) | [_, *_] | {"k": None}: del table[0]
"""
    assert _hash({"main.py": text}) == "59e2407d5ef75a5e"


@pytest.fixture
def kernels(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(sources.__file__).parent, tmp_path / "kernels", ignore=ignored)


def _changed_ops(folder, language):
    copy = sources._built_in_sources(folder)
    modules = {op: f"{language}.{op}" for op in TILED_OPS}
    return {
        op
        for op, module in modules.items()
        if copy.hash(f"{sources._PACKAGE}.{module}")[:8] != source_hash(module)
    }


@pytest.mark.parametrize("language", ["triton", "llvm"])
def test_built_in_versions_survive_a_move_comments_and_imports(kernels, language):
    for path in kernels.rglob("*.py"):
        unused = f"from {sources._PACKAGE}.packing import pack as unused"
        path.write_text(f'"""New."""\n{unused}\n# A comment.\n{path.read_text()}')
    assert _changed_ops(kernels, language) == set()


@pytest.mark.parametrize(
    ("language", "edited", "affected"),
    [
        ("triton", "triton/conv_bwd_weight.py", {"conv_bwd_weight"}),
        ("triton", "packing.py", {"gemm_preshuffle"}),
        ("triton", "launches.py", TILED_OPS),
        ("triton", "triton/tiles.py", TILED_OPS),
        ("llvm", "packing.py", {"gemm_preshuffle"}),
        ("llvm", "llvm/routines.py", TILED_OPS),
        ("llvm", "llvm/launcher.py", TILED_OPS),
        ("llvm", "triton/tiles.py", set()),
    ],
)
def test_a_built_in_version_follows_the_code_that_it_uses(kernels, language, edited, affected):
    (kernels / edited).write_text((kernels / edited).read_text() + "EDITED = 1\n")
    assert _changed_ops(kernels, language) == affected
