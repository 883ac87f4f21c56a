import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import parse_config

ROWWISE = "a8w8_rowwise_256x32x64x128_16x16_1x1_intrawave_v3"
BLOCK = "a8w8_blockscale_1x128x128_256x32x64x128_16x16_intrawave_v1"
CURRENT = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
BF16 = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,"
    "kernelName,err_ratio"
)


def current(name=BLOCK, libtype="ck", split=0, us=5, errors=0, device="gfx942,304"):
    return f"{device},8,512,4096,{libtype},7,{split},{us},{name},1,1,{errors}"


def bf16(types="False,torch.bfloat16,torch.bfloat16,False,False", kernel="torch,0,0,5,native"):
    return f"gfx950,256,8,512,4096,{types},{kernel},0"


@pytest.mark.parametrize(
    ("header", "row", "dtype", "split_k"),
    [
        ("M,N,K,kernelId,us,kernelName", "8,512,4096,7,5,{}", "int8", 1),
        ("M,N,K,kernelId,splitK,us,kernelName", "8,512,4096,7,2,5,{}", "int8", 4),
        ("cu_num,M,N,K,kernelId,splitK,us,kernelName", "80,8,512,4096,7,0,5,{}", "int8", 1),
        (
            "M,N,K,q_dtype_w,kernelId,splitK,us,kernelName,errRatio",
            "8,512,4096,torch.float8_e4m3fnuz,7,1,5,{},0.0",
            "fp8",
            2,
        ),
    ],
)
def test_every_generation(read, header, row, dtype, split_k):
    frame = read(header, row.format(ROWWISE)).frame
    columns = "family", "dtype", "out_dtype", "layout", "scaling", "split_k", "time_us", "fault"
    expected = "aiter_a8w8", dtype, "bf16", "rcr", "rowwise", split_k, 5, None
    assert frame.select(columns).rows() == [expected]


@pytest.mark.parametrize(
    ("name", "libtype", "family", "split_k"),
    [
        (BLOCK, "ck", "a8w8_blockscale", 8),
        ("a8w8_blockscale_cktile_32x64x128_1x4x1_16x16x32", "cktile", "a8w8_blockscale", 8),
        ("_ZN5aiter9fp8gemm_a8w8_blockscale_32x64E", "asm", "a8w8_blockscale", 3),
        ("_ZN5aiter9f4gemm_bf16_BpreShuffle_32x64E", "asm", "a4w4_blockscale", 8),
        (BLOCK.replace("scale", "scale_bpreshuffle"), "ck", "a8w8_blockscale_bpreshuffle", 1),
        ("opus_a8w8_256x32x64x128_2x1_16x16x32", "opus", "a8w8", 3),
    ],
)
def test_a_split_of_3_and_the_tile(read, name, libtype, family, split_k):
    frame = read(CURRENT, current(name, libtype, split=3)).frame
    found = frame.select("family", "tile_m", "tile_n", "split_k").rows()
    assert found == [(f"aiter_{family}", 32, 64, split_k)]


def test_flydsl_is_one_kernel_at_every_split_and_index(read):
    rows = [
        bf16(kernel=f"flydsl,{index},{split},5,flydsl_gemm_t16x64x128_split_k{split}_gfx950")
        for index, split in ((1949, 8), (4763, 4))
    ]
    first, second = map(parse_config, read(BF16, *rows).frame["config"])
    assert (first.kernel, first.tile, second.split_k) == (second.kernel, (16, 64, 128), 4)


def test_the_same_sizes_with_other_types_are_other_problems(read):
    types = [
        "False,torch.bfloat16,torch.bfloat16,False,False",
        "True,torch.bfloat16,torch.bfloat16,False,False",
        "False,torch.float16,torch.float16,False,False",
        "False,torch.bfloat16,torch.float32,False,False",
        "False,torch.bfloat16,torch.bfloat16,True,False",
        "False,torch.bfloat16,torch.bfloat16,False,True",
    ]
    problems = read(BF16, *map(bf16, types)).frame["problem"]
    assert problems.drop_nulls().n_unique() == len(types)
    assert problems[-1] == "gemm_preshuffle:bf16:rcr:8x512x4096"


def test_every_row_is_accounted_for(read):
    rows = [current(us=us) for us in (-1, "inf", "", "slow")]
    results = read(CURRENT, current(errors=0.2), *rows, current(split=99))
    assert results.frame["status"].to_list()[:3] == ["wrong", "unsupported", "crashed"]
    assert results.frame["fault"][3] == "cannot read us 'slow'"
    assert "splitK is 99" in results.frame["fault"][4]
    assert results.omitted == {"rows with no time": 1}


def test_an_unknown_family_is_not_guessed(read):
    with pytest.raises(TilewrightError, match="which of AITER's families"):
        read(CURRENT, current("mine"))
    named = read(CURRENT, current("mine"), name="a8w8_blockscale_tuned_gemm.csv")
    assert named.frame["problem"][0] == "gemm:fp8:rcr:8x512x4096:scaling=block"


@pytest.mark.parametrize(
    ("header", "row", "problem", "split_k"),
    [
        (
            "M,N,K,bias,dtype,outdtype,scaleAB,libtype,solidx,soltimes,kernelName",
            "8,5,4,False,torch.bfloat16,torch.bfloat16,False,rocblas,-62.0,5,",
            "bf16:rcr:8x5x4",
            1,
        ),
        (
            "M,N,K,bias,outdtype,splitK,us",
            "8,5,4,True,torch.bfloat16,3,5",
            "int8:rcr:8x5x4:out=bf16:bias:scaling=rowwise",
            3,
        ),
        (
            "B,M,N,K,kernelId,splitK,us,kernelName",
            "16,8,5,4,1,0,5,bf16_batched_64x16x16x64",
            "bf16:rcr:8x5x4:batch=16",
            1,
        ),
    ],
)
def test_other_tuners(read, header, row, problem, split_k):
    frame = read(header, row).frame
    assert frame.select("problem", "split_k", "time_us").rows() == [(f"gemm:{problem}", split_k, 5)]


def test_types_that_no_problem_has_are_refused(read):
    with pytest.raises(TilewrightError, match="family a6w6"):
        read(CURRENT, current("f6gemm_bf16_32x64"), name="a6w6_blockscale_tuned_gemm.csv")


def test_each_device_is_a_target(write, with_targets):
    rows = [current(device=device) for device in ("gfx942,304", "gfx942,80", "gfx950,256")]
    results = with_targets(write("\n".join([CURRENT, *rows])))
    assert results.frame["target"].to_list() == ["gfx942", "gfx942_80", "gfx950"]


def test_a_count_of_cus_is_no_device(write, with_targets):
    rows = [current(device=cus) for cus in ("304", "80")]
    path = write("\n".join([CURRENT.removeprefix("gfx,"), *rows]))
    with pytest.raises(TilewrightError, match="--target"):
        with_targets(path)
    results = with_targets(path, "gfx942_80")
    assert results.frame.select("line", "target").rows() == [(3, "gfx942_80")]
    assert any("304 CUs" in notice for notice in results.omitted)


def test_a_row_of_totals_is_passed_over(read):
    results = read(CURRENT, current(), current(), "Total,,16,10,8,,,,10,,,,")
    assert (len(results.frame), results.omitted) == (2, {"rows of totals": 1})
