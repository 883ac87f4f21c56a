"""Triton builds for AMD and NVIDIA with no device, and their keys in the build cache."""

import re

import pytest

from tests.gpu_runner.cases import FP8_GEMM, ONE_OF_EACH_OP, tiled
from tilewright.core.instances import Config, Instance
from tilewright.core.ops.fft import Fft
from tilewright.gpu_runner.kernels import compiler, triton_launches
from tilewright.gpu_runner.kernels.compiler import Compilation, build_id, build_kernel
from tilewright.gpu_runner.kernels.sources import source_hash
from tilewright.gpu_runner.required_builds import builds_for

pytest.importorskip("triton")

_MATRIX_PREFIXES = {"gfx942": "v_mfma_", "gfx950": "v_mfma_", "gfx1201": "v_wmma_"}


@pytest.mark.parametrize("arch", _MATRIX_PREFIXES)
@pytest.mark.parametrize("key", [*ONE_OF_EACH_OP, FP8_GEMM])
def test_each_family_compiles_to_matrix_instructions(key, arch):
    code_object = build_kernel(triton_launches(tiled(key, "hip")).launches[0].build, arch)
    assert code_object.code.startswith(b"\x7fELF")
    assert code_object.matrix_instructions
    for name in code_object.matrix_instructions:
        assert name.startswith(_MATRIX_PREFIXES[arch])
        assert name.endswith(("fp8", "f8f6f4") if key == FP8_GEMM else "f16")


def test_int8_with_block_scales_and_a_bias_compiles_to_integer_matrix_instructions():
    instance = tiled("gemm:int8:rcr:16x256x256:out=bf16:bias:scaling=block", "hip", tile_k=128)
    code_object = build_kernel(triton_launches(instance).launches[0].build, "gfx942")
    assert code_object.matrix_instructions == ("v_mfma_i32_16x16x32_i8",)


def test_amd_axes_reach_the_compiler():
    def built(**axes):
        instance = tiled("gemm:fp16:rcr:64x64x64", "hip", tile_m=32, tile_n=32, **axes)
        return build_kernel(triton_launches(instance).launches[0].build, "gfx942")

    # Triton ignores an option that it does not know, so each must be seen to change the code.
    plain = built(matrix_instr_nonkdim=16)
    assert plain.matrix_instructions == ("v_mfma_f32_16x16x16_f16",)
    assert built(matrix_instr_nonkdim=32).matrix_instructions == ("v_mfma_f32_32x32x8_f16",)
    assert built(matrix_instr_nonkdim=16, kpack=2).code != plain.code
    assert built(matrix_instr_nonkdim=16, waves_per_eu=4).code != plain.code
    assert built(matrix_instr_nonkdim=16, cache_modifier="cg").code != plain.code


def test_a_fused_reduction_waits_for_every_waves_stores_before_its_release(monkeypatch):
    monkeypatch.setattr(compiler, "matrix_instructions", lambda assembly: assembly)
    [launch] = triton_launches(tiled(ONE_OF_EACH_OP[0], "hip", 2, fused_reduction=1)).launches
    assembly = compiler._compile(launch.build, "gfx942").matrix_instructions
    before, _, after = assembly.partition("global_atomic_add")
    assert re.search(r"(?s)vmcnt\(0\).*s_barrier.*buffer_wbl2", before.rpartition("_store_")[2])
    assert "buffer_inv sc1" in after.partition("_load_")[0]


def test_hopper_takes_its_operands_as_tensor_maps():
    instance = tiled("gemm:fp16:rcr:8x64x128", "cuda", split_k=2, tile_n=64)
    product, reduction = triton_launches(instance, "sm_90").launches
    code_object = build_kernel(product.build, "sm_90")
    assert code_object.matrix_instructions == ("wgmma.mma_async",)
    assert code_object.argument_bytes[:10] == (128, 4, 4, 8, 8) * 2
    assert [list(layout[1:]) for layout in code_object.tensor_maps] == [[16, 64], [64, 64]]
    assert reduction.early and not product.early


@pytest.mark.parametrize(
    ("arch", "k", "is_reused"),
    [("sm_90", 151, True), ("sm_90", 160, False), ("gfx942", 160, False)],
)
def test_a_build_after_its_sibling_is_what_triton_compile_gives(arch, k, is_reused):
    # With an odd K no load can be pipelined on NVIDIA, and the count of stages changes nothing.
    backend = "cuda" if arch == "sm_90" else "hip"
    instances = (tiled(f"gemm:fp16:rcr:8x8x{k}", backend, tile_k=16, stages=s) for s in (2, 3))
    first, second = (triton_launches(instance, arch).launches[0].build for instance in instances)
    assert Compilation(first, arch).sibling_key == Compilation(second, arch).sibling_key
    before, built = compiler._compile(first, arch), compiler._compile(second, arch)
    assert (built.code is before.code) == is_reused
    kernel = compiler.specialisation(second, arch)
    assert built == compiler.compile_triton(*kernel, dict(second.options), arch)


def test_large_tiles_and_64_bit_offsets_are_expected_to_compile_slowly():
    def cost(key, **axes):
        return Compilation(triton_launches(tiled(key, "hip", **axes)).launches[0].build, "").cost

    small, huge = "gemm:fp16:rcr:8x8x8", "gemm:fp16:rcr:65536x65536x8"
    assert 1 == cost(small) < cost(small, tile_m=128) < cost(huge, tile_m=128)


def test_the_timers_own_kernel_compiles_for_nvidia():
    assert build_kernel(builds_for([], "sm_90")[0], "sm_90").code.startswith(b"\x7fELF")


def test_splits_sizes_and_tile_orders_share_a_build():
    first, second = (
        tiled("gemm:fp16:rcr:19x37x150", "hip", split_k=2, group_m=1, xcds=1),
        tiled("gemm:fp16:rcr:100x999x998", "hip", split_k=8, group_m=4, xcds=8),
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
    assert len({build_id(spec, arch) for spec in builds for arch in _MATRIX_PREFIXES}) == 3 * len(
        builds
    )


@pytest.mark.parametrize("edited", ["triton.gemm", "compiler"])
def test_a_change_to_the_kernel_or_the_compiler_misses_the_cache(monkeypatch, edited):
    spec = triton_launches(tiled(ONE_OF_EACH_OP[0], "hip")).launches[0].build
    before = build_id(spec, "gfx942")
    monkeypatch.setattr(compiler, "source_hash", lambda m: source_hash(m) + "!" * (m == edited))
    assert build_id.__wrapped__(spec, "gfx942") != before
