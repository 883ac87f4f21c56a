import pytest

from tilewright.core.errors import TilewrightError

GEMM = "./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T -m 1 -n 2 -k 3 --alpha -1"
KEY = "gemm:fp32:crc:1x2x3"
CONV = "./bin/MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 1"
CONV_KEY = "conv_bwd_weight:fp16:batch=2:in=8:out=4:input=9x7:filter=3x1"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (GEMM, KEY),
        (f"[rank3]: 12:00:01 -k 9 \x1b[32m{GEMM}\x1b[0m > out.txt  # -m 9", KEY),
        (f'{{"level": "info", "message": "{GEMM}"}}', KEY),
        (GEMM.replace(" -m", " \\\n  -m"), KEY),
        (f"{GEMM} --batch_count 5 --a_type f16_r", KEY),
        (
            "rocblas-bench --function=gemm_strided_batched --precision=h --transposeA=C "
            "--sizem=1 --sizen 2 -k3 --batch 4",
            "gemm:fp16:rcc:1x2x3:batch=4",
        ),
        (
            "rocblas-bench -f gemm_ex -m 1 -n 2 -k 3 --a_type i8_r --b_type i8_r --d_type i32_r",
            "gemm:int8:ccc:1x2x3:out=int32",
        ),
        (
            "hipblaslt-bench -m 1 -n 2 -k 3 --transA T --transB N --batch_count 8 --scaleA 1 "
            "--a_type f8_fnuz_r --b_type f8_fnuz_r --d_type f16_r --bias_vector --bias_type f32_r",
            "gemm:fp8:rcc:1x2x3:batch=8:out=fp16:bias:scaling=tensor",
        ),
        (
            "hipblaslt-bench -m 1 -n 2 -k 3 -r f32_r --compute_type xf32_r",
            "gemm:tf32:ccc:1x2x3:out=fp32",
        ),
        (
            "- { rocblas_function: \"rocblas_sgemm\", transA: 'N', transB: 'T', M: 1, N: 2, K: 3 }",
            KEY,
        ),
        ("- K: 3\n  M: 1\n  N: 2\n  rocblas_function: rocblas_sgemm\n  transB: T", KEY),
        ("- {function: matmul, M: 1, N: 2, K: 3, transA: N, transB: T, a_type: f32_r}", KEY),
        (
            "[aiter] shape is M:96, N:2688, K:6144, not found tuned config",
            "gemm:fp16:rcr:96x2688x6144",
        ),
        (
            "shape is M:1, N:2, K:3, not found tuned config in /c/a8w8_blockscale_tuned_gemm.csv",
            "gemm:fp8:rcr:1x2x3:scaling=block",
        ),
        (
            "shape is M:1, N:2, K:3 dtype='torch.bfloat16' otype='torch.float32' bias=True, "
            "scaleAB=False, bpreshuffle=True, not found tuned config",
            "gemm_preshuffle:bf16:rcr:1x2x3:out=fp32:bias",
        ),
        ("shape is M:1, N:2, K:3 dtype is bf16, otype is fp32", "gemm:bf16:rcr:1x2x3:out=fp32"),
        (
            "- {function: matmul, M: 1, N: 2, K: 3, a_type: bf8_r, b_type: f8_r, d_type: bf16_r}",
            "gemm:bf8_fp8:ccc:1x2x3",
        ),
        (
            "GemmStridedBatchedTunableOp_float_NT,nt_1_2_3_B_4_ld_1_2_1,"
            "BLAS_PARAMS: - { function: matmul, M: 1, N: 2, K: 3 }",
            f"{KEY}:batch=4",
        ),
        ("GemmTunableOp_float_NT,nt_1_2_3,Gemm_Rocblas_7,0.01", KEY),
        (CONV, CONV_KEY),
        (
            f"MIOpen(HIP): Command [LogCmdConvolution] {CONV} -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -F 6",
            f"{CONV_KEY}:stride=2x1:padding=1x0:dilation=1x2",
        ),
        (
            "MIOpenDriver convbfp16 --batchsize 2 --in_channels 8 --out_channels 4 --group_count 2 "
            "--spatial_dim 3 --in_d 5 --in_h 6 --in_w 7 --fil_d 1 --fil_h 2 --fil_w 3 "
            "-# 2 --forw=4",
            "conv_bwd_weight:bf16:batch=2:in=4:out=2:input=5x6x7:filter=1x2x3"
            ":stride=2x1x1:groups=2",
        ),
    ],
)
def test_one_call(suite, line, key):
    assert suite(f"{line}\n")[0] == [(key, 1)]


def test_repeats_and_counts_add_up_in_the_order_of_the_file(suite):
    profile = '- { rocblas_function: "rocblas_dgemm", M: 4, N: 5, K: 6, call_count: 30 }'
    entries, notices = suite(f"{GEMM}\n{profile}\n{GEMM} {GEMM}\n    100 {GEMM}\n{profile}\n")
    assert entries == [(KEY, 103), ("gemm:fp64:ccc:4x5x6", 60)]
    assert "uniq -c" in notices


def test_defaults_fill_only_gaps(suite):
    entries, notices = suite(f"{GEMM}\nshape is M:4, N:5, K:6\n", dtype="bf16", layout="rrr")
    assert entries == [(KEY, 1), ("gemm:bf16:rrr:4x5x6", 1)]
    assert notices == ""


def test_a_call_is_found_late_in_a_log_and_before_a_table(suite):
    assert suite("loading\n" * 500 + GEMM)[0] == [(KEY, 1)]
    assert suite(f"+ {GEMM}\ntransA,transB,M,N,K,us\nN,T,1,2,3,9.5\n")[0] == [(KEY, 1)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Loading weights", "no call"),
        (f"# {GEMM}", "a comment"),
        (GEMM.replace("gemm", "syrk"), "syrk is not a GEMM"),
        (GEMM.replace("gemm", "gemmt"), "gemmt is not a GEMM"),
        (GEMM.replace("-f gemm", ""), "no function is named"),
        (GEMM.replace("f32_r", "f32_c"), "a GEMM of complex numbers"),
        (GEMM.partition("-k")[0], "k is missing"),
        (GEMM.replace("-n 2", "-n $N"), "n is not a whole number"),
        ("hipblaslt-bench -m 1 -n 2 -k 3 --a_type f8_r --b_type f16_r", "A is fp8 but B is fp16"),
        (
            '- { rocblas_function: "rocblas_ssyrk", M: 1, N: 2, K: 3 }',
            "rocblas_ssyrk is not a GEMM",
        ),
        ('- { rocblas_function: "rocblas_sgemm", M: 1, N: 2, K: 3', "the entry is cut short"),
        ("shape is M:1,024, N:2, K:3", "m is not a whole number"),
        ("MIOpenDriver pool -n 1 -c 2", "pool is not a convolution"),
        (f"{CONV} -m trans", "a transposed convolution"),
        (f"{CONV} -g 3", "the groups do not divide the channels"),
    ],
)
def test_other_lines_are_counted(suite, line, reason):
    entries, notices = suite(f"{GEMM}\n\n{line}\n{line}\n")
    assert entries == [(KEY, 1)]
    assert f"Passed over 2 lines: {reason} (2, first on line 3)." in notices


def test_a_log_with_nothing_usable(suite):
    with pytest.raises(TilewrightError, match=r"input.txt has no usable shape.*syrk is not a GEMM"):
        suite(GEMM.replace("gemm", "syrk"))


def test_other_directions_stand_in_only_where_there_is_no_weight_gradient(suite):
    entries, notices = suite(f"{CONV} -F 1\n{CONV} -F 2\n")
    assert entries == [(CONV_KEY, 2)]
    assert "no weight-gradient command" in notices
    entries, notices = suite(f"{CONV} -F 1\n{CONV} -F 2\n{CONV} -F 4\n")
    assert entries == [(CONV_KEY, 1)]
    assert "not a weight gradient (2, first on line 1)" in notices
