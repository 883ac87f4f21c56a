"""Tests a program's settings: what they allow, what they pass on, and their error messages."""

import pytest

from tests.gpu_runner.programs.described import instance, outcomes, program, script
from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS

TARGET = BUILT_IN_TARGETS["gfx942"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"op": '"gem"'}, "line 3: families.mine.op: Unknown op 'gem'"),
        ({"backends": None}, "line 1: families.mine: It needs the setting backends"),
        ({"dtypes": "[]"}, "dtypes: List one or more"),
        ({"arguments": '"-m {m}"'}, "line 8: families.mine.arguments: It must be a list"),
        ({"arguments": '["{x}", "{mm}"]'}, "Unknown placeholder 'mm'"),
        ({"arguments": '["{m}"]'}, "never pass on x"),
        ({"layouts": '["rcr", "NN"]'}, "never pass on the layout"),
        ({"output": '"regex"', "time": r"'(\S+) ms'"}, "needs the setting unit"),
        ({"output": '"regex"', "time": "'took'", "unit": '"ms"'}, "needs one (group)"),
        ({"failures": "{ wrong = '(' }"}, "not a regular expression"),
        ({"rules": "['open(1)']"}, "is not a rule"),
        ({"rules": "['x.real']"}, "is not a rule"),
        ({"rules": "['y > 1']"}, "Unknown name 'y'"),
        ({"rules": "['m % x == 0']"}, "joins sizes and axes"),
        ({"build": '["make"]', "name": '"one"'}, "builds share names"),
        ({"axes": "{ name = [1] }"}, "name is a placeholder"),
        ({"preset": '"ck"'}, "Choose from: ck_tile, ckprofiler, rocfft_bench"),
        ({"bild": '["make"]'}, "Did you mean build?"),
    ],
)
def test_a_mistake_is_named(tmp_path, settings, cause):
    with pytest.raises(TilewrightError) as error:
        program(tmp_path, **settings)
    assert cause in str(error.value)
    assert "tilewright.toml, line" in str(error.value)


def test_only_what_is_listed_allowed_and_passed_on_is_sampled(tmp_path):
    rules = """["x % 2 == 1 and not 2 < x <= 3", "k >= 64", "arch in ('gfx942', 'gfx950')"]"""
    family = program(tmp_path, rules=rules).family

    def levels(key, target=TARGET):
        return [config.axes["x"] for config in family.configs(parse_problem(key), target)]

    assert levels("gemm:fp16:rcr:8x8x64") == [1, 5]
    assert not levels("gemm:fp16:rcr:8x8x64", BUILT_IN_TARGETS["h100"])
    for other in ("8x8x63", "8x8x64:batch=2", "8x8x64:bias", "8x8x64:out=fp32"):
        assert not levels(f"gemm:fp16:rcr:{other}")
    assert not levels("gemm:bf16:rcr:8x8x64")


def test_a_value_stays_one_argument(tmp_path):
    script(tmp_path / "bench", """printf '%s\\n' "$@" > seen; echo '{"time_us": 1}'""")
    text = "a b; $(touch x) {m} *"
    provider = program(
        tmp_path,
        axes=f'{{ x = ["{text}"], fast = [true] }}',
        arguments="""["--x={x}", "{fast}", "{dtype}", "{lda},{ldb},{ldc}", '{"n": {n}} {{k}}']""",
        spellings="{ dtype = { fp16 = 7 } }",
    )
    assert outcomes(provider, [instance(x=text, fast=True)])[0].time_us == 1
    seen = (tmp_path / "seen").read_text().splitlines()
    assert seen == [f"--x={text}", "true", "7", "512,512,256", '{"n": 256} {k}']


def test_a_plan_cannot_pass_unlisted_values(tmp_path):
    script(tmp_path / "bench", "touch ran")
    [outcome] = outcomes(program(tmp_path), [instance(x="--delete")])
    assert (outcome.status, (tmp_path / "ran").exists()) == ("unsupported", False)


def test_the_version_follows_the_program_and_not_its_log(tmp_path):
    def version(**settings):
        return program(tmp_path, arguments='["log", "{x}"]', **settings).version("cpu")

    with pytest.raises(TilewrightError, match=r"program: \./bench is not in"):
        version()
    script(tmp_path / "bench", "echo version 1.2")
    first = version()
    (tmp_path / "log").write_text("a run")
    assert version() == version(axes="{ x = [9, 10] }") == first
    assert (version(version='"7"'), version(version='["{program}"]')) == ("7", "1.2")
    script(tmp_path / "bench", "exit 3")
    assert version() != first
    with pytest.raises(TilewrightError, match=r"version: .* ended with exit status 3"):
        version(version='["{program}"]')
