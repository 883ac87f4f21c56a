"""Programs that declare an op, sizes and tags of their own."""

import pytest

from tests.gpu_runner.programs.described import instance, outcomes, program, script
from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS

CPU = BUILT_IN_TARGETS["gfx942"]
NAMED = {
    "op": '"norm"',
    "backends": '["cpu"]',
    "dims": '["rows", "HEAD_DIM"]',
    "tags": '{ dtype = "float16", causal = [true, false] }',
    "program": '"./bench"',
    "arguments": '["{rows}", "{HEAD_DIM}", "{causal}", "{ROWS}"]',
    "output": '"json"',
    "axes": "{ ROWS = [1, 2, 4] }",
}
KEY = "norm:causal=true:dtype=fp16:rows=3:HEAD_DIM=64"
PROBLEM = parse_problem(KEY)


def axes_of(provider, problem=PROBLEM):
    return [config.axes for config in provider.family.configs(problem, CPU)]


def test_placeholders_are_the_users_names_and_other_braces_stay(tmp_path):
    script(tmp_path / "bench", 'echo "$@" > seen; echo \'{"time_us": 2}\'')
    arguments = '["{rows}x{HEAD_DIM}", "{causal}", "{dtype}", "{ROWS}", "{{ROWS}}", "${HOME}"]'
    [outcome] = outcomes(program(tmp_path, NAMED, arguments=arguments), [instance(KEY, ROWS=4)])
    assert outcome.time_us == 2
    assert (tmp_path / "seen").read_text() == "3x64 true float16 4 {ROWS} ${HOME}\n"


def test_sizes_become_a_suite_and_formulas_count_the_work(tmp_path):
    sizes = "[{ HEAD_DIM = 64, rows = 3 }, { HEAD_DIM = 8, rows = 1 }]"
    family = program(tmp_path, NAMED, sizes=sizes, bytes='"rows * HEAD_DIM * dtype_bytes"').family
    assert (len(family.suite()), PROBLEM in family.suite()) == (4, True)
    assert (family.flops(PROBLEM), family.bytes_moved(PROBLEM)) == (0, 384)
    assert not family.serves(parse_problem(KEY.replace("fp16", "bf16")).variant)

    gemms = program(tmp_path, sizes="{ m = { min = 1, max = 4 }, n = 8, k = 8 }").family.suite()
    assert {problem.key for problem in gemms} == {f"gemm:fp16:rcr:{m}x8x8" for m in range(1, 5)}


def test_configs_may_be_a_list_or_a_list_for_each_problem(tmp_path):
    listed = program(tmp_path, NAMED, axes="", configs="[{ ROWS = 8 }, { ROWS = 2 }]")
    assert axes_of(listed) == [{"ROWS": 8}, {"ROWS": 2}]
    pruned = program(tmp_path, NAMED, worth_timing='["ROWS <= rows"]')
    assert axes_of(pruned) == [{"ROWS": 1}, {"ROWS": 2}]

    script(tmp_path / "list", 'echo "[{\\"ROWS\\": $1}, {\\"ROWS\\": 7}]"')
    asked = program(tmp_path, NAMED, axes='["ROWS"]', list_configs='["./list", "{rows}"]')
    assert axes_of(asked) == [{"ROWS": 3}, {"ROWS": 7}]
    script(tmp_path / "list", "echo Killed")
    with pytest.raises(TilewrightError, match="list_configs: It must print a JSON object"):
        axes_of(asked, parse_problem(KEY.replace("rows=3", "rows=5")))


def test_a_size_that_the_build_names_gets_builds_of_its_own(tmp_path):
    provider = program(
        tmp_path,
        NAMED,
        build='["make", "{name}"]',
        name='"k{HEAD_DIM}_{ROWS}"',
        program='"./{name}"',
        version='"1"',
    )
    instances = [instance(KEY.replace("64", size), ROWS=2) for size in ("64", "128")]
    assert [job.configs[0].name for job in provider.jobs(instances, CPU)] == ["k64_2", "k128_2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dims": ""}, "name its sizes in dims"),
        ({"dims": '["rows", "rows"]'}, "rows is given twice"),
        ({"dims": '["rows", "HEAD_DIM", "arch"]'}, "arch is a placeholder"),
        ({"op": '"gemm"'}, "gemm is built in"),
        ({"tags": "{ causal = [] }"}, "The tag causal needs"),
        ({"layouts": '["rcr"]'}, "List layout under tags"),
        ({"sizes": "{ rows = 4 }"}, "must give rows, HEAD_DIM"),
        ({"sizes": "{ rows = { min = 9, max = 1 }, HEAD_DIM = 4 }"}, "no size from 9 to 1"),
        ({"flops": '"rows * col"'}, "Unknown name 'col'"),
        ({"arguments": '["{rows}", "{causal}", "{ROWS}"]'}, "never pass on HEAD_DIM"),
        ({"arguments": '["{rows}", "{HEAD_DIM}", "{ROWS}"]'}, "never pass on the causal"),
        ({"rules": '["rows % ROWS == 0"]'}, "joins sizes and axes"),
        ({"configs": "[{ ROWS = 1 }]"}, "Drop axes"),
        ({"axes": "", "configs": "[{ ROWS = 1 }, { W = 2 }]"}, "must give just ROWS"),
    ],
)
def test_a_mistake_is_explained(tmp_path, settings, message):
    with pytest.raises(TilewrightError, match=message):
        program(tmp_path, NAMED, **settings)
