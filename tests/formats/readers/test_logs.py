"""Tensile's client log, TunableOp, MIOpen and rocFFT."""

import datetime as dt

import pytest

from tests.formats.readers import printed
from tests.formats.readers.printed import CLIENT_HEADER, FIND_DB, TOKEN, WEIGHTS, client_row


@pytest.mark.parametrize("header", [CLIENT_HEADER, "no header"])
def test_a_client_log(read, header):
    rows = [client_row("DID_NOT_SATISFY_ASSERTS,,,,,,,"), client_row(), client_row("FAILED,1,2")]
    frame = read(header, "warning: unused", *rows, client_row()[:80]).frame
    assert frame.select("line", "status", "time_us").rows()[:3] == [
        (3, "unsupported", None),
        (4, "ok", 10),
        (5, "wrong", None),
    ]
    assert frame["measured_at"][1] == dt.datetime(2025, 2, 3, 4, 5, 6, 500_000)
    assert frame[:3].select("problem", "split_k", "arch", "cu_count", "date").unique().rows() == [
        ("gemm:fp16:rcc:100x200x500:batch=2", 3, "gfx942", 80, dt.date(2025, 2, 3))
    ]
    assert frame["fault"][3] == "the row ends before its validation"


def test_other_contractions_are_counted(read):
    results = read(CLIENT_HEADER, client_row().replace("_l_Alik", "_lm_Almik"))
    assert results.omitted == {"results of grouped GEMMs and other contractions": 1}


@pytest.mark.parametrize(
    ("signature", "problem"),
    [
        ("GemmTunableOp_float_NT,nt_1_2_3_ld_1_2_1", "fp32:crc:1x2x3"),
        ("GemmAndBiasTunableOp_BFloat16_TN,tn_1_2_3", "bf16:rcc:1x2x3:bias"),
        ("GemmStridedBatchedTunableOp_Half_NN,nn_1_2_3_B_9_ld_1_3_1", "fp16:ccc:1x2x3:batch=9"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_1_2_3", "complex64:ccc:1x2x3"),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,"
            "tn_1_2_3_ld_3_3_1_rw_1_bias_Half",
            "fp8:rcc:1x2x3:out=fp16:bias:scaling=rowwise",
        ),
        (
            "ScaledGemmTunableOp_Float8_e5m2_Float8_e4m3fn_BFloat16_TN,"
            "tn_1_2_3_ld_3_3_1_rw_0_bias_None",
            "bf8_fp8:rcc:1x2x3:scaling=tensor",
        ),
    ],
)
def test_tunableop_problems(read, signature, problem):
    assert read(f"{signature},Default,0.5").frame["problem"].to_list() == [f"gemm:{problem}"]


def test_tunableop_rows(read):
    other = "GemmTunableOp_Half_TN,tn_1_2_3"
    results = read(printed.TUNABLEOP, f"{other},Default,inf", other, f"{other},Default")
    frame = results.frame
    assert frame.select("line", "time_us", "config", "version").row(0) == (
        4, 12.5, '{"solution":"Gemm_Rocblas_-77"}', "rocm-6.3.1",
    )  # fmt: skip
    assert frame["arch"][0].startswith("gfx90a")
    assert (frame["status"][1], frame["fault"][2]) == ("crashed", "the row ends before its time")
    assert results.omitted == {"GEMMs that have not been tuned": 1}


def test_a_find_db(read):
    key = "32-1-7-7-1x1x1-16-1-7-7-4-0x0x0-1x1x1-1x1x1-0-NDHWC-NDHWC-NDHWC-FP32-W"
    older = f"{key}={WEIGHTS}:gemm,3,0,rocBlas,<unused>"
    results = read(FIND_DB, FIND_DB.replace("-W_", "-F_"), older, FIND_DB.replace("7-7", "6-6"))
    first = "bf16:batch=4:in=8:out=16:input=14x14:filter=3x3:stride=2x2:padding=1x1:groups=2"
    third = "fp32:batch=4:in=16:out=32:input=1x7x7:filter=1x1x1"
    assert results.frame.select("line", "problem", "notes", "time_us").rows()[:3] == [
        (1, f"conv_bwd_weight:{first}:channels_first", "Quick", 500),
        (1, f"conv_bwd_weight:{first}:channels_first", "Slow", 2000),
        (3, f"conv_bwd_weight:{third}", "gemm", 3000),
    ]
    assert "does not follow" in results.frame["fault"][3]
    assert results.omitted == {"forward timings": 2}


@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("gfx90a68.HIP.fdb.txt", ("gfx90a", 104, None)),
        ("gfx906_60.HIP.fdb.txt", ("gfx906", 60, None)),
        ("gfx1030_36.HIP.3_1_0_abc.ufdb.txt", ("gfx1030", 72, "miopen-3.1.0")),
        ("gfx942.txt", (None, None, None)),
    ],
)
def test_a_find_dbs_name_gives_its_device(read, name, stated):
    assert read(FIND_DB, name=name).frame.select("arch", "cu_count", "version").row(0) == stated


@pytest.mark.parametrize("text", [printed.FFT_DAT, printed.FFT_BENCH])
def test_an_fft_takes_the_median_of_its_samples(read, text):
    rows = read(text).frame.select("problem", "time_us", "samples_us").rows()
    assert rows == [(f"fft:{TOKEN}", 20, [90, 10, 20])]


def test_a_dat_file_with_its_specs(read, write):
    specs = "Host info:\n hostname: node7\n rocm version: 6.1.0\nDevice info:\n device: MI210\n"
    write(specs, "specs.txt")
    frame = read(printed.FFT_DAT, f"{TOKEN}\t0", f"{TOKEN}\t3\t0.1", "x_len_4\t1\t0.1").frame
    assert frame.select("host", "version", "device").row(0) == ("node7", "rocm-6.1.0", "MI210")
    assert frame["status"][1] == "skipped"
    assert frame["fault"][2] == "it says that it has 3 times, but has 1"
    assert "not a rocFFT token" in frame["fault"][3]


def test_ffts_that_were_not_timed(read):
    token = f"Token: {TOKEN}"
    results = read(token, "SKIPPED: Problem size (9) raw data too large", token, token)
    assert results.frame["status"].to_list() == ["skipped", "crashed"]
    assert sum(results.omitted.values()) == 1


DRIVER_COMMAND = "MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 1 --in_layout NHWC -t 1"
DRIVER_TIME = "GPU Kernel Time Backward Weights Conv. Elapsed: 0.125 ms (average)"


def test_miopen_driver(read):
    results = read(
        DRIVER_TIME,
        DRIVER_COMMAND,
        "Timestamp: now; Host Name: n1; ROCm: 7.1.0; GPU Model: 8 x AMD Instinct MI300X; Driver: 6",
        "GPU Kernel Time Forward Conv. Elapsed: 0.5 ms (average)",
        "MIOpen Backward Weights Conv. Algorithm: 1, Solution: 87/ConvDirectNaiveConvWrw",
        "Wall-clock Time Backward Weights Conv. Elapsed: 0.9 ms",
        DRIVER_TIME,
        "stats: bwdw-conv3x1u1, 2, 8, 7, 7, 3, 1, 4, 18816, 0, 0, 0, 0, 0.125",
        DRIVER_TIME,
        "Backward Convolution Weights FAILED: 0.3 > 0.0082",
        DRIVER_TIME,
        "stats: bwdw-conv3x1u1, 64, 8, 7, 7, 3, 1, 4, 18816, 0, 0, 0, 0, 0.125",
    )
    no_command, good, wrong, of_another_command = results.frame.to_dicts()
    assert good["problem"] == "conv_bwd_weight:fp16:batch=2:in=8:out=4:input=9x7:filter=3x1"
    assert (good["time_us"], good["config"]) == (125, '{"solver":"ConvDirectNaiveConvWrw"}')
    assert (good["device"], good["version"]) == ("AMD Instinct MI300X", "rocm-7.1.0")
    assert (good["fault"], wrong["status"]) == (None, "wrong")
    assert "no MIOpenDriver command" in no_command["fault"]
    assert "not those of the command" in of_another_command["fault"]
    assert results.omitted == {"forward timings": 1}
