import pytest

from tests.formats.readers.printed import ROCBLAS, SOLUTION, bench
from tilewright.core.instances import parse_config
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results

PLAIN = "rcc:100x200x500"


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({}, f"fp16:{PLAIN}"),
        ({"scaleA": 0, "scaleB": 1001}, f"fp16:{PLAIN}:scaling=block"),
        ({"batch_count": 8, "bias_vector": 1}, f"fp16:{PLAIN}:batch=8:bias"),
        (
            {"a_type": "f8_fnuz_r", "b_type": "f8_fnuz_r", "scaleA": 2},
            f"fp8:{PLAIN}:out=fp16:scaling=rowwise",
        ),
        ({"a_type": "f8_r", "b_type": "bf8_r", "d_type": "bf16_r"}, f"fp8_bf8:{PLAIN}"),
        (
            {"a_type": "f32_r", "b_type": "f32_r", "d_type": "f32_r", "compute_type": "xf32_r"},
            f"tf32:{PLAIN}:out=fp32",
        ),
        ({"a_type": "f64_c", "b_type": "f64_c", "d_type": "f64_c"}, f"complex128:{PLAIN}"),
    ],
)
def test_the_problem_holds_every_type(read, columns, problem):
    frame = read(bench(**columns)).frame
    assert frame.select("problem", "line", "time_us", "stated_tflops").rows() == [
        (f"gemm:{problem}", 2, 10, 2)
    ]


def test_solutions_and_their_winner(read):
    named = f"    --Solution index: 302\n    --Solution name:  {SOLUTION}"
    results = read(bench(), named, bench(1, splitK=5), "Winner: ", bench(), named)
    first, second = map(parse_config, results.frame["config"])
    assert (first.tile, first.split_k, first.axes["solution_index"]) == ((64, 32, 16), 3, "302")
    assert second.axes == {"heuristic_index": "1", "split_k": 5}
    assert results.omitted == {"repeats of a winner": 1}
    assert len(read("Winner:", bench(), "Winner:", bench()).frame) == 2


def test_the_banner_gives_the_device_in_use(read):
    frame = read(
        "hipBLASLt version: 1000",
        "hipBLASLt git version: abc",
        "Query device success: there are 2 devices. (Target device ID is 1)",
        "Device ID 0 : AMD Radeon Graphics gfx1036",
        "Device ID 1 : AMD Instinct MI300X gfx942:sramecc+:xnack-",
        bench(),
    ).frame
    assert frame.select("device", "arch", "version").rows() == [
        ("AMD Instinct MI300X", "gfx942", "hipblaslt-1000-abc")
    ]


def test_rocblas_has_its_type_only_in_the_command(read):
    command = "$ ./rocblas-bench -f gemm -r d -m 100 -n 200 -k 500"
    results = read(command, ROCBLAS, ROCBLAS.replace("T,100", "T,101"))
    assert results.frame["problem"].to_list() == [
        "gemm:fp64:crc:100x200x500",
        "gemm:fp32:crc:101x200x500",
    ]
    assert "fp32 is assumed" in results.notices[0]
    assert read(ROCBLAS.replace(",1,", ",(1,0),")).frame["dtype"][0] == "complex64"


def test_the_time_is_the_devices(read):
    checked = ROCBLAS.replace(",us", ",us,CPU-Gflops,us,norm_error") + ",1,9999,1e-7"
    assert read(checked).frame.select("time_us", "rel_error").rows() == [(10, 1e-7)]


@pytest.mark.parametrize(
    "text",
    [
        "uplo,transA,N,K,alpha,lda,beta,ldc,rocblas-Gflops,us\nU,N,8,8,1,8,0,8,5,5",
        "side,uplo,transA,diag,M,N,alpha,lda,ldb,rocblas-Gflops,us\nL,U,N,N,8,8,1,8,8,5,5",
        "N,incx,incy,rocblas-GB/s,us\n8,1,1,5,5",
        ROCBLAS.replace("transA", "function,transA").replace("N,T", "geam_ex,N,T"),
        f"rocblas-bench -f geam_ex -m 100\n{ROCBLAS}",
        bench(grouped_gemm=2),
        bench(b_type="f8_r"),
    ],
)
def test_other_work_is_never_read_as_a_gemm(read, text):
    results = read(text)
    assert (len(results.frame), sum(results.omitted.values())) == (0, 1)


def test_failed_checks_and_damaged_lines(read, write):
    lines = bench(atol="failed"), bench(norm_error="nan"), bench(norm_error=0.9), bench()[:-9]
    frame = read(*lines).frame
    assert frame["status"].to_list()[:3] == ["wrong"] * 3
    assert "values under a header of 12" in frame["fault"][3]
    assert "in the middle" in read_results(write(bench()[:-1]), ReadOptions()).frame["fault"][0]


def test_a_job_runners_prefix(read):
    stamped = [f"2025-01-02T03:04:05Z {line}" for line in bench().splitlines()]
    assert read(*stamped).frame["problem"].to_list() == [f"gemm:fp16:{PLAIN}"]
