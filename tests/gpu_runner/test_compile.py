"""Builds for AMD's architectures with no device, and the versions that name their source."""

import shutil

import pytest

from gpu_runner.kernels import builds_for, sources, triton_recipe
from gpu_runner.kernels.compiler import build, build_id
from tests.gpu_runner.cases import FP8_GEMM, ONE_OF_EACH_OP, tiled
from workloads.families import FAMILIES
from workloads.instances import Config, Instance
from workloads.ops import OPS
from workloads.ops.fft import Fft

pytest.importorskip("triton")

_UNITS = {"gfx942": "v_mfma_", "gfx950": "v_mfma_", "gfx1201": "v_wmma_"}


@pytest.mark.parametrize("arch", _UNITS)
@pytest.mark.parametrize("key", [*ONE_OF_EACH_OP, FP8_GEMM])
def test_each_family_compiles_to_matrix_instructions(key, arch):
    binary = build(triton_recipe(tiled(key, "hip")).launches[0].build, arch)
    assert binary.code.startswith(b"\x7fELF")
    assert binary.matrix_instructions
    for name in binary.matrix_instructions:
        assert name.startswith(_UNITS[arch])
        assert name.endswith(("fp8", "f8f6f4") if key == FP8_GEMM else "f16")


def test_splits_and_sizes_share_a_build():
    first, second = (
        tiled("gemm:fp16:rcr:19x37x150", "hip", split_k=2),
        tiled("gemm:fp16:rcr:1000x999x998", "hip", split_k=8),
    )
    assert builds_for([first]) == builds_for([first, second])


def test_instances_that_cannot_run_need_no_builds():
    refused = [
        tiled("gemm:int8:rcr:8x8x8", "hip"),
        Instance(Fft.of((8,), batch=2, idist=3), "vendor_hipfft", Config()),
        Instance(Fft.of((8,)), "no_such_family", Config()),
    ]
    assert builds_for(refused) == builds_for([])


def test_each_build_has_an_id_of_its_own():
    builds = builds_for(tiled(key, "hip", split_k=2) for key in (*ONE_OF_EACH_OP, FP8_GEMM))
    assert len({build_id(each, arch) for each in builds for arch in _UNITS}) == 3 * len(builds)


@pytest.mark.parametrize("language", ["triton", "llvm"])
@pytest.mark.parametrize(
    ("edited", "affected"),
    [
        ("{}/conv_bwd_weight.py", {"conv_bwd_weight"}),
        ("packing.py", {"gemm_preshuffle"}),
        ("{}/tiles.py", set(OPS) - {"fft"}),
    ],
)
def test_a_version_follows_its_own_source(tmp_path, monkeypatch, language, edited, affected):
    copy = shutil.copytree(sources._HERE, tmp_path / "kernels")
    monkeypatch.setattr(sources, "_HERE", copy)
    ops = {family.op for family in FAMILIES.values() if family.axes}

    def hashes():
        return {op: sources.source_hash.__wrapped__(f"{language}.{op}") for op in ops}

    before = hashes()
    with (copy / edited.format(language)).open("a") as file:
        file.write("# edited\n")
    assert {op for op, after in hashes().items() if after != before[op]} == affected
