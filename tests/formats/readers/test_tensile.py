import gzip

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import parse_config
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.tool_output.tensile_names import solution_axes, variant_columns

NAMES = [f"Cijk_Alik_Bljk_HHS_BH_MT64x32x16_SE_GSU{split}_K1_WG16_8_1" for split in (1, 3)]
HEADER = "GFlops, SizeI, SizeJ, SizeK, SizeL, LDD, LDC, LDA, LDB, TotalFlops"
SIZES = "0, 100, 200, 2, 500, 100, 100, 500, 500, 40000000"


def table(*rows, names=NAMES):
    return "\n".join([", ".join([HEADER, *names]), *(f"{SIZES}, {row}" for row in rows), ""])


@pytest.fixture
def read(write):
    return lambda content, ignore=(): read_results(write(content), ReadOptions(), ignore)


def test_each_cell_becomes_a_timing(read):
    frame = read(gzip.compress(table("4000, 8000").encode())).frame
    problem = "gemm:fp16:rcc:100x200x500:batch=2"
    assert frame.select("problem", "family", "line", "tile_n", "split_k", "time_us").rows() == [
        (problem, "tensile", 2, 32, 1, 10.0),
        (problem, "tensile", 2, 32, 3, 5.0),
    ]
    assert frame["notes"].to_list() == NAMES
    assert len({parse_config(key).kernel for key in frame["config"]}) == 1


def test_the_winner_is_not_read_twice(read):
    extra = ["TilesPerCu", "WinnerGFlops", "WinnerName"]
    results = read(table(f"0.5, 8000, {NAMES[1]}, 4000, 8000", names=extra + NAMES))
    assert results.frame["time_us"].to_list() == [10.0, 5.0]


def test_a_spreadsheets_copy_reads_the_same(read):
    text = table("4000.5, 8000")
    saved = "My sweep\r\n" + text.replace(", ", ";").replace(".", ",").replace("\n", "\r\n")
    assert read(saved).frame.drop("line").equals(read(text).frame.drop("line"))


def test_every_cell_is_accounted_for(read):
    results = read(table("-1, 0", "inf, fast", "40"))
    assert results.frame["status"].to_list()[:2] == ["wrong", "crashed"]
    assert results.frame["fault"].to_list()[2:] == [
        "cannot read gflops 'fast'",
        *["the row ends before its last solution"] * 2,
    ]
    assert results.omitted == {"cells of solutions never launched": 1}


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("40000000", "160000000", "TotalFlops"),
        ("HHS_BH", "F8H_HHS_BH", "not a GEMM of known types"),
    ],
)
def test_other_work_is_not_taken_for_a_gemm(read, old, new, fault):
    assert read(table("1, 2").replace(old, new)).frame["fault"].str.contains(fault).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("1, 2").replace("GFlops", "GFlopsPerCU"), "line 1: its speeds are for each CU"),
        (table("1, 2").replace("SizeL", "Other"), "SizeI to SizeL"),
        (table(), "no rows"),
        (table("0, 0"), "nothing to import"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(TilewrightError, match=message):
        read(text)


def test_an_axis_can_be_ignored(read):
    assert "wg_0" not in read(table("1, 2"), ["WG_0"]).axes
    with pytest.raises(TilewrightError, match="Unknown axis 'wgm'"):
        read(table("1, 2"), ["wgm"])


def test_the_device_must_be_given(write, with_targets):
    path = write(table("4000, 8000"))
    with pytest.raises(TilewrightError, match="--target"):
        with_targets(path)
    rows = with_targets(path, "gfx908_120").frame
    assert rows.select("target", "fault").unique().rows() == [("gfx908_120", None)]


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("Cijk_Ailk_Bljk_SB", ("fp32", None, "nn", "False", None)),
        ("Cijk_Ailk_Bjlk_HBH", ("fp16", None, "nt", "False", None)),
        ("Cijk_Alik_Bjlk_BBH", ("bf16", None, "tt", "False", None)),
        ("Cijk_Alik_Bljk_HSS_BH", ("fp16", "fp32", "tn", "False", None)),
        ("Cijk_AlikC_Bljk_ZB", ("complex128", None, "tn", "False", None)),
        ("Cijk_Alik_Bljk_F8B8HS_BH", ("fp8_bf8", "fp16", "tn", "False", None)),
        ("Cijk_Alik_Bljk_F8B8S_BH", ("fp8", "bf8", "tn", "False", None)),
        ("Cijk_Alik_Bljk_4xi8BH", ("int8", "int32", "tn", "False", None)),
        ("Cijk_Alik_Bljk_F8BS_BH_Bias_SAB_UserArgs", ("fp8", "bf16", "tn", "True", "tensor")),
    ],
)
def test_problem_types(prefix, expected):
    assert tuple(variant_columns(prefix).values()) == expected


@pytest.mark.parametrize(
    ("parameters", "split_k"),
    [("GSU15_1LDSB1", 15), ("GSU0_GSUAMB_SK3", 1), ("AFEM1_AFEM8_NTn1_TT04_4", 1)],
)
def test_axes_give_back_the_exact_name(parameters, split_k):
    name = f"Cijk_Ailk_Bljk_SB_MT96x64x8_MI32x32x2x1_{parameters}"
    axes = solution_axes(name)
    assert (axes["tile_m"], axes["mi_2"], axes["split_k"]) == (96, 2, split_k)
    assert axes["solution"].format_map(axes) == name
