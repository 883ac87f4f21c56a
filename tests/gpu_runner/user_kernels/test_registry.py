"""Tests `[families.NAME]`: what is read, when a user's file runs, and what a version follows."""

import sys

import pytest

from tests.gpu_runner.cases import python
from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.family_registry import FamilyRegistry, host_families
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.gpu_runner.user_kernels.source_launches import normalise_cpp

_TRITON = 'kind = "triton"\ndescription = "x.py"\n'
_SOURCE = 'kind = "source"\ndescription = "x.py"\n'


def _families(folder, text):
    (path := folder / "tilewright.toml").write_text(text)
    return FamilyRegistry(SettingsFile.read(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("families = 3", "a table of its own"),
        ("[families.mine]", "line 1: families.mine: It needs a kind"),
        ('\n[families.mine]\nkind = "tritn"', "line 3: families.mine.kind: .* Did you mean triton"),
        ('[families.mine]\nkind = "triton"', "line 1: .* needs the setting description"),
        (f"[families.mine]\n{_TRITON}file = 1", "line 4: families.mine.file: Unknown setting"),
        (f"[families.mine]\n{_SOURCE}source = 1", "line 4: .* must be a string"),
        (f'[families.mine]\n{_SOURCE}source = "x.cu"\nflags = ["-I."]', "line 5: .* under include"),
        ('[families]\n\nmine = {kind = "x"}', "line 3: families.mine.kind"),
        (f'[families."My-kernel"]\n{_TRITON}', "line 1: .* lower-case letters"),
        (f"[families.triton_splitk]\n{_TRITON}", "kept for a built-in"),
        (f"[families.vendor_mine]\n{_TRITON}", "kept for a built-in"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, text, message):
    with pytest.raises(TilewrightError, match=rf"tilewright\.toml.*{message}"):
        _families(tmp_path, text).names_on(BUILT_IN_TARGETS["cpu"])


def test_a_file_is_needed_only_when_its_family_is(tmp_path):
    families = _families(tmp_path, f"[families.mine]\n{_TRITON}")
    assert "mine" in families and families.parse("MINE") == "mine"
    assert "mine" in families.names_on(BUILT_IN_TARGETS["h100"])
    assert (
        families.user_versions("cpu")
        == families.restricted_to(["other"]).user_versions("hip")
        == {}
    )
    with pytest.raises(TilewrightError, match=r"line 3: .* There is no file .*x\.py"):
        families["mine"]


@pytest.mark.parametrize(
    ("suffix", "backends"), [("hip", "hip"), ("cu", "cuda"), ("cpp", "hip cuda")]
)
def test_a_source_files_suffix_says_where_it_runs(tmp_path, suffix, backends):
    families = _families(tmp_path, f'[families.mine]\n{_SOURCE}source = "x.{suffix}"')
    assert families.providers["mine"].backends == tuple(backends.split())


def test_one_folders_families_and_modules_never_reach_another(
    project, tmp_path_factory, monkeypatch
):
    pytest.importorskip("triton")
    path = list(sys.path)
    assert host_families()["varied"].op == "gemm"
    assert "slices" not in sys.modules and sys.path == path
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert list(host_families()) == list(BUILT_IN_FAMILIES)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(project))
    assert "varied" in host_families()


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("blockscale_gemm.py", {"blockscale"}),
        ("slices.py", {"varied"}),
        ("tiled_gemm.cpp", {"tiled"}),
        ("sizes.h", {"tiled"}),
        ("a8w8_blockscale_untuned_gemm.csv", set()),
    ],
)
def test_a_fingerprint_follows_every_source(project, edited, changed):
    pytest.importorskip("triton")
    (project / "sizes.h").write_text("")
    with (project / "tiled_gemm.cpp").open("a") as source:
        source.write('#include "sizes.h"\n')
    before = host_families().fingerprints("hip")
    with (project / edited).open("a") as file:
        file.write("EXTRA = 1\n")
    after = host_families().fingerprints("hip")
    assert {name for name in before if before[name] != after[name]} == changed


def test_a_fingerprint_is_the_same_in_any_folder(project, module_project):
    pytest.importorskip("triton")
    copy = FamilyRegistry(SettingsFile.read(module_project / "tilewright.toml"))
    assert host_families().fingerprints("hip") == copy.fingerprints("hip")


def test_a_fingerprint_ignores_comments_imports_and_file_names(project):
    pytest.importorskip("triton")
    before = host_families().fingerprints("hip")
    (project / "slices.py").rename(project / "reduction.py")
    (project / "tiled_gemm.cpp").rename(project / "kernel.cpp")
    for name, old, new in [
        ("varied.py", "from slices import", "import os  # unused\nfrom reduction import"),
        ("blockscale_gemm.py", "A block-scaled", "Another docstring for a block-scaled"),
        ("tiled_gemm.py", "from math import ceil", "# A comment.\nfrom math import ceil, floor"),
        ("kernel.cpp", "constexpr", "#include <cstdint>\n/* Two\nlines. */  constexpr"),
        ("tilewright.toml", "tiled_gemm.cpp", "kernel.cpp"),
    ]:
        text = (project / name).read_text()
        assert old in text
        (project / name).write_text(text.replace(old, new, 1))
    assert host_families().fingerprints("hip") == before


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (b"int  a; // one\r\n\n/* two */ int/**/b;", [b"int a;", b"int b;"]),
        (b"// continued \\\nint a;\nint b;", [b"int b;"]),
        (b'asm("a  // b"); // c', [b'asm("a  // b");']),
        (b'R"x(" /* a */)x" // b', [b'R"x(" /* a */)x"']),
        (b"f(1'000, '\"'); // \" it's", [b"f(1'000, '\"');"]),
    ],
)
def test_only_real_cpp_comments_are_ignored(text, lines):
    assert normalise_cpp(text) == lines


def test_listing_family_names_imports_no_numpy(project):
    code = (
        "import sys; from tilewright.gpu_runner.family_registry import host_families; "
        "print(host_families().parse('Varied'), 'numpy' in sys.modules)"
    )
    assert python("-c", code, TILEWRIGHT_HOME=str(project)).stdout == "varied False\n"
