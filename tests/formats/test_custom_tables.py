import contextlib
import random
from pathlib import Path

import pytest

from tests.formats.test_mangled import mangled
from tilewright.core.errors import TilewrightError
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
TWO_TIMINGS = "M,N,K,opA,opB,best_sol,best_ms,def_ms,gain\n8,16,32,T,N,-7,0.002,0.003,1.5\n"
TENSILE_NAME = "Cijk_Alik_Bljk_BBS_BH_Bias_MT256x128x32_MI32x32x1_GSU3"


@pytest.fixture
def read(write):
    def read(text, *pairs, name="own.csv", **flags):
        columns = tuple(tuple(pair.split("=")) for pair in pairs)
        return read_native(write(text, name), ReadOptions(columns=columns, **flags))

    return read


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Latency (ms)", "2"),
        ("us", "2000"),
        ("gpu_time_usec", "2000"),
        ("timeMs", "2"),
        ("seconds", "0.002"),
        ("min_ms,median_ms,mean_ms,std_ms,GB/s", "1,2,3,4,5"),
        ("time", "2 ms"),
        ("triton_ms,compile_ms", "2,900"),
        ("time,unit", "2000,µs"),
        ("GFLOP/s", "1"),
    ],
)
def test_the_obvious_time(read, header, cells):
    results = read(f"M,N,K,{header}\n100,100,100,{cells}\n")
    assert results.frame.select("time_us", "config", "fault").row(0) == (2000, "{}", None)


@pytest.mark.parametrize(
    "header", ["time,x", "latency,tflops", "ours_ms,theirs_ms", "compile_ms,x", "time_ticks,x"]
)
def test_a_time_or_its_unit_is_never_guessed(read, header):
    with pytest.raises(TilewrightError, match="--map time_ms="):
        read(f"m,n,k,{header}\n8,8,8,1.5,2\n")


def test_obvious_names(read):
    [row] = read(
        "Shape,Batch Size,Precision,BLOCK_M,BlockN,SplitK,num_warps,GPU,TFLOPS,ms\n"
        "8x16x32,2,bf16,64,32,3,4,MI300X,0.5,0.25\n"
    ).frame.to_dicts()
    assert row["problem"] == "gemm:bf16:rcr:8x16x32:batch=2"
    assert row["config"] == '{"tile_m":64,"tile_n":32,"num_warps":4,"split_k":3}'
    assert (row["device"], row["stated_tflops"], row["time_us"]) == ("MI300X", 0.5, 250)


def test_a_type_for_each_matrix(read):
    text = "m,n,k,a_dtype,b_dtype,c_dtype,us\n8,8,8,f8_r,FP8,bf16,1\n8,8,8,half,int8,half,1\n"
    same, mixed = read(text).frame.to_dicts()
    assert (same["dtype"], same["out_dtype"], same["config"]) == ("fp8", "bf16", "{}")
    assert (same["fault"], mixed["fault"]) == (None, "the inputs are of two types, fp16 and int8")


def test_mapped_names(read):
    text = "rows,cols,depth,m,cost,reps\n8,16,32,x,1.5,9\n"
    pairs = "m=rows", "n=cols", "k=Depth", "time_ms=cost", "reps=reps", "mode=m"
    row = read(text, *pairs).frame.select("problem", "config", "time_us").row(0)
    assert row == ("gemm:fp16:rcr:8x16x32", '{"mode":"x","reps":9}', 1500)
    with pytest.raises(TilewrightError, match="Did you mean cost"):
        read(text, *pairs[:3], "time_ms=costs")


def test_each_timing_of_a_row_is_a_row(read):
    assert read(TWO_TIMINGS).frame.select("line", "layout", "config", "time_us").rows() == [
        (2, "rcc", '{"solution_id":-7,"timing":"best"}', 2),
        (2, "rcc", '{"timing":"def"}', 3),
    ]
    one = read(TWO_TIMINGS, "time_ms=def_ms", row_major=True).frame
    assert one.select("layout", "config", "time_us").rows() == [("crr", "{}", 3)]


def test_failures_and_other_routines(read):
    results = read(
        "routine,m,n,k,passed,ms\nsgemm,8,8,8,yes,1\nsgemm,8,8,8,yes,-1\nsgemm,8,8,8,yes,inf\n"
        "sgemm,8,8,8,FAILED,1\nssyrk,8,8,8,yes,1\nzgemm,8,8,8,yes,1\n"
    )
    assert results.frame["status"].to_list() == ["ok", "crashed", "crashed", "wrong"]
    assert set(results.frame["dtype"]) == {"fp32"}
    assert results.omitted == {"other routines": 2}


def test_names_of_solutions_in_a_file_beside_it(read, write):
    write(f"solution_id,name\n5,{TENSILE_NAME}\n", "a_solutions.csv")
    text = "trans_a,trans_b,m,n,k,solution_id,gflops\nT,N,100,100,100,5,1000\nT,N,8,8,8,6,-1\n"
    good, failed = read(text, name="a_timings.csv").frame.to_dicts()
    assert good["problem"] == "gemm:bf16:rcc:100x100x100:bias"
    assert good["config"] == '{"tile_m":256,"tile_n":128,"tile_k":32,"solution_id":5,"split_k":3}'
    assert (good["time_us"], failed["status"]) == (2, "crashed")


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("is_ok", 1, 0),
        ("Success", "yes", "no"),
        ("failed", False, True),
        ("x", "PASS", "FAIL"),
        ("ok", True, "mismatch"),
    ],
)
def test_a_failed_check_under_any_name(read, name, good, bad):
    frame = read(f"m,n,k,pad,time_us,{name}\n8,8,8,true,2,{good}\n8,8,8,false,1,{bad}\n").frame
    assert frame.select("status", "config").rows() == [
        ("ok", '{"pad":true}'),
        ("wrong", '{"pad":false}'),
    ]


def test_failures_in_place_of_a_time(read):
    times = "2", "-1", "inf", "nan", "FAILED", "OOM"
    frame = read("m,n,k,time_ms\n" + "".join(f"8,8,8,{time}\n" for time in times)).frame
    assert frame["status"].to_list() == ["ok", *["crashed"] * 4, "skipped"]
    assert (frame["fault"].null_count(), frame["error"][-1]) == (6, "the file gave OOM")


@pytest.mark.parametrize(
    ("header", "cells", "problem", "config"),
    [
        ("a_trans,b_trans", "true,false", "rcc:1x2x3", "{}"),
        ("trans", "NT", "crc:1x2x3", "{}"),
        ("layout_a,layout_b", "ColumnMajor,RowMajor", "crr:1x2x3", "{}"),
        ("B,tA,tB", "4,1,0", "rcr:1x2x3:batch=4", '{"ta":1,"tb":0}'),
    ],
)
def test_the_cells_show_which_columns_give_the_layout(read, header, cells, problem, config):
    frame = read(f"m,n,k,{header},us\n1,2,3,{cells},5\n").frame
    assert frame.select("problem", "config").row(0) == (f"gemm:fp16:{problem}", config)


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        ("flydsl_16x64x512_F8_F8_B16_2x1x0x4x4_default", (16, 64, 512)),
        ("a8w8_blockscale_1x128x128_256x16x64x256_16x16_1x16x1x16", (16, 64, 256)),
        ("cktile_0x0x8x4x1_48x64x256_1x4x1_16x16x128", (48, 64, 256)),
        ("gemv_1x64x32", (1, 64, 32)),
        ("kernel_2x1x1x2", (None, None, None)),
    ],
)
def test_the_tile_among_a_names_other_sizes(read, name, tile):
    frame = read(f"m,n,k,kernel,us\n8,8,8,{name},1\n").frame
    assert frame.select("tile_m", "tile_n", "tile_k").row(0) == tile


def test_a_row_of_totals_is_no_result(read):
    results = read("layer,m,n,k,us\nqkv,8,8,8,1\nout,8,8,16,2\nTotal:,16,16,24,3\n")
    assert (len(results.frame), results.omitted) == (2, {"rows of totals": 1})


def test_disturbed_is_no_axis(read):
    frame = read("m,n,k,disturbed,time_us\n8,8,8,true,1\n").frame
    assert frame.select("disturbed", "config").row(0) == (True, "{}")


@pytest.mark.parametrize(
    "text",
    [TWO_TIMINGS, f"mnk,routine,kernel,check,time,unit\n8x8x8,sgemm,{TENSILE_NAME},ok,2,ms\n"],
)
def test_a_mangled_table_gives_a_result_or_a_message(read, text):
    rng = random.Random(text)
    for _ in range(10):
        with contextlib.suppress(TilewrightError):
            results = read(mangled(text.encode(), rng))
            assert len(results.frame) == len(results.table.frame)


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the shared samples")
def test_an_engineers_own_file():
    path = SAMPLES / "custom-csv" / "mi300x_rocm_6.3.4.csv"
    frame = read_native(path, ReadOptions(row_major=True)).frame
    assert len(frame) == 2 * 239
    assert frame.select("problem", "time_us").row(0) == ("gemm:bf16:ccr:1050x2341x523", 34.63)
