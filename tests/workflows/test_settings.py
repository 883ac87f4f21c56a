import datetime as dt
import json

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.targets import BUILT_IN_TARGETS, Target
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.resolve import resolve_options
from tilewright.workflows.project import Project
from tilewright.workflows.settings import read_settings


def resolved(project, **flags):
    target, date = BUILT_IN_TARGETS["gfx942"], dt.date(2026, 1, 5)
    return resolve_options(project, RunOptions(**flags), target, date, {})


def spec(project, **flags):
    return resolved(project, **flags).spec


def test_builds_on_amd_are_capped_unless_the_tier_is_small_or_a_whole_sweep(project):
    assert spec(project, tier="daily").build_caps == {"triton_splitk": 1000}
    assert spec(project, tier="weekly").build_caps == spec(project, tier="1000").build_caps == {}


def test_settings_reach_the_sampler_and_flags_win(project, tmp_path):
    (tmp_path / "tilewright.toml").write_text(
        "[sampling]\nguided_rounds = 5\nop_caps = {fft = 7}\nmax_builds = {triton_splitk = 9}\n"
        '[targets.mi308x]\narch = "gfx942"\ncu_count = 80\n'
    )
    project = Project.open(project.home)
    plain = spec(project)
    assert (plain.guided_rounds, plain.op_caps, plain.build_caps) == (
        5, {"fft": 7}, {"triton_splitk": 9},
    )  # fmt: skip
    assert spec(project, guided_rounds=0).round_kinds == ["explore", "audit"]
    assert project.target("gfx942_80") == Target("mi308x", "gfx942", 80)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sampling", "not valid TOML.*line 1|not valid TOML"),
        ("[samplng]", "samplng: There is no such setting"),
        ("[schedule]\nhour = 25", "schedule.hour"),
        ('[schedule]\ntier = "hourly"', "not a tier"),
        ('[schedule]\ntimezone = "Mars"', "not a time zone"),
        ('[suites.a]\nop = "x"\nsizes = {rows = 0}', "suites.a: rows is 0"),
        ('[suites.a]\nop = "gemm"\nsizes = {m=1, n=1, k=1}\ntags = {dtyp = "fp16"}', "mean dtype"),
        ('[suites.odd]\nop = "x"\nsizes = {rows = 1}', "kept for a built-in suite"),
        ('[targets."../x"]\narch = "gfx942"\ncu_count = 8', "cannot name a target"),
        ("[sampling]\nmax_builds = {triton_split = 1}", "max_builds: .*Did you mean triton_splitk"),
        ("[families.mine]", "needs a kind"),
        ("version = 2", "version"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "tilewright.toml").write_text(text)
    with pytest.raises(TilewrightError, match=rf"tilewright\.toml.*({message})"):
        read_settings(path)


def test_cks_op_weights_load_as_they_are(project, tmp_path):
    weights = {"gemm_universal": 0.35, "gemm_preshuffle": 0.3, "fmha": 0.1, "fft": 0}
    document = {"version": "1.0", "description": "", "weights": weights}
    (path := tmp_path / "op_weights.json").write_text(json.dumps(document), "utf-8-sig")
    found, _, [warning] = resolved(project, op_weights=str(path))
    assert found.op_weights == {"gemm": 0.35, "gemm_preshuffle": 0.3}
    assert "no op fmha" in warning


@pytest.mark.parametrize(
    "text",
    [
        '{"weights": {"gemm": -1}}',
        '{"weights": {"gemm": 0}}',
        '{"gemm": NaN}',
        '{"gemm": "1"}',
        "[]",
        "{",
    ],
)
def test_bad_op_weights(project, tmp_path, text):
    (path := tmp_path / "op_weights.json").write_text(text)
    with pytest.raises(TilewrightError, match=r"op_weights\.json"):
        spec(project, op_weights=str(path))


def test_a_suite_file_counts_by_its_contents(project, tmp_path):
    for name, text in (("a", "8,8,8"), ("b", "m;n;k\n8;8;8"), ("c", "8,8,9")):
        (tmp_path / f"{name}.csv").write_text(text)
    a, b, c = (spec(project, suites=[f"{name}.csv"]).id for name in "abc")
    assert a == b != c


def test_a_cap_must_name_an_op(project):
    with pytest.raises(TilewrightError, match=r"--op-cap.*Did you mean gemm"):
        spec(project, op_caps={"gemmm": 1})
