import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.readers import printed
from tilewright.core.errors import TilewrightError
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import NotResultsError

LOGS = {
    "ckProfiler log": f"{printed.CK_TENSORS}\n{printed.ck_perf()}\n{printed.ck_best()}",
    "CK Tile Engine JSON": printed.tile_json(),
    "hipblaslt-bench or rocblas-bench output": printed.bench(),
    "Tensile client log": f"{printed.CLIENT_HEADER}\n{printed.client_row()}",
    "TunableOp results": printed.TUNABLEOP,
    "MIOpen find-db": printed.FIND_DB.partition(";")[0],
    "rocFFT .dat": printed.FFT_DAT,
    "rocfft-bench output": printed.FFT_BENCH,
}
INPUTS = {
    **LOGS,
    "CK Tile Engine CSV": printed.TILE_CSV,
    "convolution": f"{printed.CK_CONV_TENSORS}\n{printed.ck_conv_perf(2)}",
    "rocblas": f"rocblas-bench -f gemm -r s\n{printed.ROCBLAS}",
    "aiter": "cu_num,M,N,K,kernelId,splitK,us,kernelName\n80,8,5,4,7,2,5,a8w8_256x32x64x128",
    "tensile": f"GFlops,SizeI,SizeJ,SizeK,SizeL,TotalFlops,{printed.SOLUTION}\n0,1,2,3,4,48,9",
}
SCRAPS = [*"\"',;\t \n\r\0#{}()[]<>:=_x-.0", "", "9" * 25, "1e999", "nan", "\u0663\u00b2"]


@pytest.mark.parametrize("name", LOGS)
def test_a_log_is_found_after_any_amount_of_other_text(read, name):
    near, far = read(LOGS[name]), read("[ 7%] Building, at last\n" * 500 + LOGS[name])
    assert near.format == far.format == name
    assert (far.frame["line"] - near.frame["line"]).to_list() == [500]
    assert far.frame.drop("line").equals(near.frame.drop("line"))


def test_one_log_can_hold_several_tools(read):
    frame = read(*LOGS.values()).frame
    assert (len(frame), frame["fault"].null_count()) == (len(LOGS), len(LOGS))
    assert frame["line"].is_sorted()


@pytest.mark.parametrize(
    "note", [printed.ck_perf(), f"{printed.CK_PLAIN} does not support this problem"]
)
def test_a_table_that_quotes_a_tool_is_still_a_table(read, note):
    table = read("m,n,k,time_us,rocblas_gflops,notes", f'1,2,3,4,5,"{note}"')
    assert table.frame["notes"].to_list() == [note]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("M,N,K,q_dtype_w\n1,2,3,torch.int8", "a list of shapes"),
        ("1, 2, 3\n4, 5, 6", "a list of sizes"),
        ("./rocblas-bench -f gemm -m 1 -n 2 -k 3", "a log of calls"),
        ('{\n"tune_params_keys": []}', "a Kernel Tuner cache"),
        ('{"tile_config": {}}', "a CK Tile Engine config"),
        ('{"M_LEQ_4": {"BLOCK_SIZE_M": 16}}', "an AITER Triton config"),
        ('{"Version":3,"Data":[{"Problem":{"arch":"gfx908"}}]}', "a rocFFT solution map"),
        (f"token\tmedian_sample\n{printed.TOKEN}\t0.5", "a summary by rocfft-perf"),
        ('{\n "1": {\n  "BLOCK_SIZE_M": 16}}', "a tuned config of vLLM"),
        ("gfx,cu_num,K,V,BT,us\ngfx950,256,1,2,3,4.5", "AITER's table for a kernel that is not"),
        ("token,model_dim,inter_dim,us\n1,2,3,4", "AITER's table for a fused MoE"),
        ("8-7-7-3x3-8-7-7-4-1x1-1x1-1x1-0-NCHW-FP32-F=ConvOcl:16,16", "a MIOpen perf-db"),
    ],
)
def test_other_files_are_told_what_they_are(read, text, kind):
    with pytest.raises(NotResultsError, match=re.escape(f"renamed.txt is {kind}")):
        read(text)


@pytest.mark.parametrize("text", ["m,n,k,time\n1,2,3,4", "m,n,k,result\n1,2,3,4.5"])
def test_times_with_no_unit_are_not_taken_for_a_list_of_shapes(read, text):
    with pytest.raises(TilewrightError) as caught:
        read(text)
    assert not isinstance(caught.value, NotResultsError)


@pytest.mark.parametrize("name", INPUTS)
@settings(max_examples=10)
@given(data=st.data())
def test_a_mangled_copy_gives_a_result_or_a_message(tmp_path_factory, name, data):
    text = INPUTS[name] + "\n"
    for _ in range(data.draw(st.integers(1, 2))):
        at = data.draw(st.integers(0, len(text)))
        lost = data.draw(st.sampled_from([0, 1, 1, 9, len(text)]))
        text = text[:at] + data.draw(st.sampled_from(SCRAPS)) + text[at + lost :]
    path = tmp_path_factory.getbasetemp() / "mangled.txt"
    path.write_bytes(text.encode())
    with contextlib.suppress(TilewrightError):
        frame = read_results(path, ReadOptions()).frame
        sound = frame.filter(frame["fault"].is_null())
        assert sound["problem"].null_count() == sound["config"].null_count() == 0
