"""A module with an autotuned kernel, as a family of the settings."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from click.testing import CliRunner

pytest.importorskip("torch")

from tilewright.cli import main
from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.exports import ExportOptions
from tilewright.exports.autotune import render_families
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.policy.policy_file import read_policy_file
from tilewright.tuning.interpreter_check import check_kernel

H100 = BUILT_IN_TARGETS["h100"]
MODULE = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 64)], key=["n"])
@triton.jit
def kernel(X, Out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 2 * tl.load(X + at, mask=at < n), mask=at < (n if BLOCK > 16 else n - 1))

def run(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out

def inputs(length):
    return [torch.rand(length, device="cuda")]

def reference(x):
    return 2 * x

def where(length):
    return length != 7
"""


def provider_of(folder, *lines):
    (folder / "double.py").write_text(MODULE)
    (path := folder / "tilewright.toml").write_text("\n".join(["[families.double]", *lines]))
    return FamilyRegistry(SettingsFile.read(path)).providers["double"]


def test_from_three_lines_to_a_policy_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    provider = provider_of(tmp_path, 'module = "double.py"', "sizes = {length = [7, 20, 50]}")
    family, kernel = provider.family, provider.cases.kernel
    keys = {problem.key for problem in family.suite()}
    assert keys == {"double.kernel:dtype=fp32:n=20", "double.kernel:dtype=fp32:n=50"}
    # The decorator's sizes are the kernel's, and `inputs` has another name for them.
    assert len(family.configs(parse_problem("double.kernel:dtype=fp32:n=33"), H100)) == 3
    assert not family.configs(parse_problem("double.kernel:dtype=fp16:n=33"), H100)

    checked = check_kernel(provider, 10)  # a BLOCK of 16 leaves an element unwritten
    provider.inspector.close()
    assert [policy.pick((20,)).axes["BLOCK"] for policy in checked.policies.values()] == [64]

    def export(target, version):
        rows = pl.DataFrame({"age": [1, 0], "version": ["older", version]})
        data = SimpleNamespace(timings=SimpleNamespace(training=rows))
        options = ExportOptions(merge=[tmp_path], kernels={"double": kernel})
        sets = [replace(checked, target=target, family=name) for name in ("double", "imported")]
        [rendered] = render_families([(each, {}, data) for each in sets], options)
        (tmp_path / "double.tilewright.json").write_text(rendered.files["double.tilewright.json"])

    export(H100, provider.version("cuda"))
    export(BUILT_IN_TARGETS["gfx942"], f"{kernel.source[:8]}-triton-3.0.0+0")
    entries = read_policy_file(tmp_path / "double.tilewright.json")
    assert {entry.policy_set.family for entry in entries} == {"double"}
    assert {entry.key[1]: kernel.changes_since(entry.kernel) for entry in entries} == {
        "h100": [],
        "gfx942": [f"it was tuned with Triton 3.0.0, not {kernel.triton}"],
    }


def test_compile_lists_the_modules_builds_with_no_gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    provider_of(tmp_path, 'module = "double.py"', "sizes = {length = 64}")
    result = CliRunner().invoke(main, "compile --target gfx942 --family double --tier 3 -o out")
    assert result.exit_code == 0, result.output
    builds = json.loads(Path("out/builds.json").read_text())["builds"]
    own = [build for build in builds if build.get("family") == "double"]
    assert sorted(build["config"]["BLOCK"] for build in own) == [16, 32, 64]
    assert all(Path("out", build["file"]).read_bytes().startswith(b"\x7fELF") for build in own)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['module = "double.py"'], "line 1: families.double: It needs the setting sizes"),
        (['module = "double.py"', "sizes = {length = []}"], "line 3: families.double.sizes"),
        (['module = "absent.py"', "sizes = {length = 4}"], "line 2.*There is no file"),
    ],
)
def test_a_mistake_in_the_table_is_found_by_its_line(tmp_path, lines, message):
    with pytest.raises(TilewrightError, match=message):
        _ = provider_of(tmp_path, *lines).family
