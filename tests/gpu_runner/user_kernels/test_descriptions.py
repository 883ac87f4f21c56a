"""Tests what a description file can do, and the message for each mistake in one."""

from dataclasses import replace

import numpy as np
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.gpu_runner.family_registry import host_families
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.compiler import BuildError
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.user_kernels.launcher import launch_block, pack_arguments
from tilewright.gpu_runner.user_kernels.recording import DeviceTensor
from tilewright.gpu_runner.user_kernels.reference import HostTensor, spread_indices
from tilewright.gpu_runner.user_kernels.runtime_compiler import open_compiler

H100 = BUILT_IN_TARGETS["h100"]
PROBLEMS = {
    "rmsnorm": "rmsnorm:dtype=bf16:rows=3:cols=100",
    "tiled": "gemm:fp32:rcr:64x48x512",
    "blockscale": "gemm:fp8:rcr:1x48x512:scaling=block",
}


def edit(path, old, new):
    """Replace `old` in the file, and return the number of its line."""
    text = path.read_text()
    path.write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1


def first_instance(name, target=H100):
    kernel, problem = host_families().providers[name], parse_problem(PROBLEMS[name])
    return kernel, Instance(problem, name, kernel.family.configs(problem, target)[0])


def first_call(name, target=H100):
    kernel, instance = first_instance(name, target)
    kernel.family.dry_run(instance, target)
    return kernel.record(instance, target).calls[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ALPHA = 0.5", "ALPHA = = 0.5", "invalid syntax"),
        ("from math import", "from no_such import", "needs the Python module no_such"),
        ("ALPHA = 0.5", "raise SystemExit", "SystemExit"),
        ('"op": "gemm"', '"op": "gem"', "Did you mean gemm"),
        ('"layout": "rcr"', '"layout": "rcr", "scale": "block"', "Unknown key 'scale'"),
        ("AXES = {", 'AXES = {"BLOCK M": [1],', "cannot name an axis"),
        ("AXES = {", 'AXES = {"warps": 4,', "needs a list of levels"),
        ("AXES = {", 'AXES = {"warps": [4, "8"],', "all integers"),
        ("TOLERANCE = 1e-4", "TOLERANCE = 5", "below 1"),
        ("def legal(config)", "def legal(problem, config)", "never timed"),
        ("def legal(", "def is_legal(", "looks for legal"),
        ("config.per_thread**2", "config.per_thred**2", "Did you mean per_thread"),
        ("def launch(problem,", "def launch(problem, y,", "cannot take y"),
        ("def reference(indices,", "def reference(", "must take indices"),
        ("x[rows] @ w[columns].T", "x @ w.T", "Index an input"),
        ("    if config.split_k > 1:", "    x.zero_()\n    if False:", "Only `out`"),
        ("[grid, block](", "[grid](", "source.tiled_gemm[grid, block]"),
        ("[grid, block](", "[(1.5, 2), block](", "whole numbers"),
        ("k, ALPHA)", "k, 'half')", "a tensor or a number"),
    ],
)
def test_a_mistake_names_its_file_and_line(project, old, new, message):
    line = edit(project / "tiled_gemm.py", old, new)
    with pytest.raises(TilewrightError) as caught:
        first_call("tiled")
    assert f"tiled_gemm.py, line {line}: " in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TOLERANCE", "TOLERENCE", "does not define TOLERANCE"),
        ("[1, 2, 4, 8, 16, 32, 64, 128]", "[2, 4]", "must include 1"),
        ("return 64 <=", "64 <=", "legal: It returned nothing"),
        ('("fp32", (problem.m, problem.k))', '"fp32"', "inputs: Give a tensor as"),
        ('return "fp32"', 'return "fp16"', "output: It is fp16"),
        ("(problem.m, problem.n)", "(problem.m, 1)", "output: .* too small"),
        ("w[columns].T", "w[columns[1:]].T", r"reference: .* \(64, 48\), not \(64, 47\)"),
        ("source.tiled_gemm[grid, block](", "(", "launches no kernel"),
    ],
)
def test_a_wrong_answer_of_a_function_is_refused(project, old, new, message):
    edit(project / "tiled_gemm.py", old, new)
    with pytest.raises(TilewrightError, match=message):
        first_call("tiled")


@pytest.mark.parametrize("more", [":batch=2", ":bias", ":out=fp16", ":scaling=block"])
def test_what_problems_leaves_out_is_the_plain_case(project, more):
    assert not host_families()["tiled"].configs(parse_problem(PROBLEMS["tiled"] + more), H100)


def test_only_legal_configs_and_useful_splits_are_offered(project):
    configs = host_families()["tiled"].configs(parse_problem("gemm:fp32:rcr:8x8x64"), H100)
    assert {(c.get_int("tile_k"), c.split_k) for c in configs} == {
        (16, 1), (16, 2), (16, 4), (32, 1), (32, 2),
    }  # fmt: skip
    assert {c.get_int("per_thread") for c in configs if c.tile[:2] == (128, 128)} == {8}


@pytest.mark.parametrize(
    "key", [np.s_[[3, 0]], np.s_[:, 1:, [4, 4]], np.s_[1, 2, 3], np.s_[..., None]]
)
def test_the_reference_indexes_an_input_as_numpy_would(key):
    tensor = Tensor("input 0", "fp16", 60)
    whole = tensor.values_at(np.arange(60)).reshape(4, 5, 3).transpose(0, 2, 1)
    lazy = HostTensor(DeviceTensor.declare("input 0", ("fp16", (4, 3, 5), "c")), tensor)
    assert np.array_equal(lazy[key], whole[key])


@pytest.mark.parametrize("size", [65, 1000, 8192])
def test_compared_lines_take_in_both_edges_and_leave_no_wide_gap(size):
    indices = spread_indices(size, 64, np.random.default_rng(0))
    assert (indices[0], indices[-1], len(set(indices))) == (0, size - 1, 64)
    assert np.diff(indices).max() <= 2 * size / 62 + 1


def test_a_triton_launch_is_specialised_as_the_jit_would(project):
    pytest.importorskip("triton")
    _, signature, _, hints, *_ = first_call("blockscale", BUILT_IN_TARGETS["gfx942"]).compile.args
    assert [signature[name] for name in ("x", "out", "m")] == ["*fp8e4b8", "*bf16", "i32"]
    assert hints[0,] == [["tt.divisibility", 16], ["tt.pointer_range", 32]]
    assert (hints[5,], hints[6,]) == ([], [["tt.divisibility", 16]])
    edit(project / "blockscale_gemm.py", '["m", "scale_stride"]', "[]")
    assert first_call("blockscale").facts["constants"]["m"] == 1


def test_the_triton_example_compiles_for_the_h100_and_skips_older_gpus(project):
    pytest.importorskip("triton")
    call = first_call("blockscale")
    assert pack_arguments(call, binary := call.compile()) and binary.matrix_instructions
    problem = parse_problem(PROBLEMS["blockscale"])
    assert not host_families()["blockscale"].configs(problem, Target("mi250", "gfx90a", 110))


def test_mistakes_in_a_triton_kernel_name_their_line(project):
    pytest.importorskip("triton")
    line = edit(project / "blockscale_gemm.py", "tl.num_programs(2)", "tl.num_programs(zz)")
    with pytest.raises(BuildError, match=rf"blockscale_gemm\.py, line {line}: .*zz"):
        first_call("blockscale").compile()
    edit(project / "blockscale_gemm.py", "num_warps=", "num_warp=")
    with pytest.raises(TilewrightError, match="Did you mean num_warps"):
        first_call("blockscale")


@pytest.mark.parametrize("name", ["h100", "gfx942"])
def test_the_real_run_time_compilers(project, name):
    target, source = BUILT_IN_TARGETS[name], project / "tiled_gemm.cpp"
    try:
        open_compiler(target.backend)
    except TilewrightError as error:
        pytest.skip(str(error))
    edit(source, "constexpr", "#include <cstdint>\n__global__ void other(uint8_t x) {}\nconstexpr")
    binary = first_call("tiled", target).compile()
    assert binary.code.startswith(b"\x7fELF") and binary.argument_bytes == (8, 8, 8, 4, 4, 4, 4)
    call = first_call("tiled", target)
    assert launch_block(call, binary) == call.block
    with pytest.raises(CannotRun, match="__launch_bounds__"):
        launch_block(replace(call, block=(*call.block[:2], 2)), binary)

    edit(project / "tiled_gemm.py", "k, ALPHA)", "k)")
    with pytest.raises(CannotRun, match="takes 7 arguments, not 6"):
        pack_arguments(first_call("tiled", target), binary)
    edit(project / "tiled_gemm.py", "(x, w, out, m, n, k)", "(x, w, out, m, n, 2**32, 1.0)")
    with pytest.raises(CannotRun, match=r"argument 6 .* 4 bytes"):
        pack_arguments(first_call("tiled", target), binary)

    line = edit(source, "1LL * blockIdx.x", "zz")
    with pytest.raises(BuildError, match=rf"^tiled_gemm\.cpp.{line}\b.*zz"):
        first_call("tiled", target).compile()


RMSNORM = parse_problem(PROBLEMS["rmsnorm"])


def test_an_op_of_the_users_own_has_its_sizes_configs_and_counts(project):
    pytest.importorskip("triton")
    kernel, _ = first_instance("rmsnorm")
    family, call = kernel.family, first_call("rmsnorm")
    assert (family.op, family.dims, family.flops(RMSNORM)) == ("rmsnorm", ("rows", "cols"), 1200)
    assert all(family.has_configs(problem, H100) for problem in family.suite())
    assert (call.grid, call.facts["constants"]) == ((3, 1, 1), {"BLOCK": 128})
    assert call.facts["options"]["num_warps"] == 1


def test_a_description_may_list_each_problems_configs(project):
    pytest.importorskip("triton")
    listing = "def list_configs(problem):\n    return [{'BLOCK': 4 * problem['rows'] + 4}]\n"
    edit(project / "rmsnorm.py", "def flops(", f"{listing}def flops(")
    assert first_call("rmsnorm").facts["constants"] == {"BLOCK": 16}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4 * problem.rows", "4 * problem.row", "Did you mean rows"),
        ("4 * problem.rows", "-4 * problem.rows", "Give a number from 0 up"),
        ('"tags":', '"tag":', "Unknown key 'tag'"),
        ('{"BLOCK": block}', '{"cols": block}', "cols is a size"),
    ],
)
def test_a_mistake_in_a_named_op_is_explained(project, old, new, message):
    pytest.importorskip("triton")
    edit(project / "rmsnorm.py", old, new)
    with pytest.raises(TilewrightError, match=rf"rmsnorm.py, line \d+: .*{message}"):
        first_call("rmsnorm")
