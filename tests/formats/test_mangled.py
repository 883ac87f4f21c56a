"""A damaged file gives a message or a result, in which undamaged rows keep their values."""

import contextlib
import gzip
import io
import json
import random

import polars as pl
import pytest

from tests.formats.readers import printed
from tests.formats.test_journal import ROW
from tilewright.core.errors import TilewrightError
from tilewright.formats.ck_config import read_ck_config
from tilewright.formats.feasible_rows import read_feasible_rows
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.shapes import read_shapes

TRIES = 6
TABLE = (
    b"date,m,n,k,dtype,bias,tile_m,alpha,config,samples_us,count,time_us\n"
    b'14/03/2026,8,2048,64,fp16,true,16,0.5,"{""a"":1}","[1.0, 2.0]",3,9.5\n'
    b"15/03/2026,3,5,7,bf16,false,32,1.5,label,[3.0],4,1200.25\n"
)
FRAME = pl.read_csv(TABLE)
FRAME.write_parquet(PARQUET := io.BytesIO())
INPUTS = {
    "csv": TABLE,
    "gzip": gzip.compress(TABLE, mtime=0),
    "utf16": TABLE.decode().encode("utf-16"),
    "parquet": PARQUET.getvalue(),
    "json_lines": FRAME.write_ndjson().encode(),
    "json_array": FRAME.write_json().encode(),
    "unheaded": b"1, 2, 3, 4\n5, 6, 7, 8\n",
    "aiter": b"M,N,K,q_dtype_w,scaleAB,bpreshuffle\n1,2,3,torch.int8,True,False\n",
    "list": b"1x2x3 4\ngrouped_gemm:bf16:rcr:1+2x64x64,3x8x8\ngemm_multi_d:fp16:rcr:1x2x3:d=1\n",
    "log": (
        b"rocblas-bench -f gemm -r s --transposeA T -m 1 -n 2 -k 3\n"
        b"  7 hipblaslt-bench -m 1 -n 2 -k 3 \\\n --a_type f8_r --scaleA 2\n"
        b"- { rocblas_function: rocblas_sgemm, M: 1, N: 2, K: 3, call_count: 4 }\n"
        b"MIOpenDriver conv -n 2 -c 8 -H 9 -W 7 -k 4 -y 3 -x 1 -u 1 -g 2 -F 4\n"
        b"shape is M:1, N:2, K:3, not found tuned config in a8w8_tuned_gemm.csv\n"
    ),
}
SCRAPS = [
    *(bytes([byte]) for byte in b"\"',;\t \n\r\0\xff#{}[]:x-.0\\"),
    b"9" * 25,
    b"1e999",
    b"\\ud800",
    "\u0663\u00b2".encode(),
]
READERS = [
    lambda path: read_shapes(path, ReadOptions()),
    lambda path: read_native(path, ReadOptions()),
    read_feasible_rows,
    read_ck_config,
]


def mangled(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        rest = rng.choice([b"", data[at:], data[at:], data[at + 1 :], data[at + 9 :]])
        data = data[:at] + rng.choice([b"", *SCRAPS]) + rest
    return data


@pytest.mark.parametrize("kind", INPUTS)
def test_every_reader_survives(write, kind):
    rng = random.Random(kind)
    for _ in range(TRIES):
        path = write(mangled(INPUTS[kind], rng))
        for read in READERS:
            with contextlib.suppress(TilewrightError):
                read(path)


def results_by_line(path):
    frame = read_results(path, ReadOptions()).frame
    return {row["line"]: row for row in frame.to_dicts()}


def shapes_by_m(path):
    entries = read_shapes(path, ReadOptions()).entries
    return {(problem.shape.m, problem.key): weight for problem, weight in entries}


HEADER, CSV_ROW, _ = TABLE.decode().splitlines()
JSON_ROW = FRAME.write_ndjson().splitlines()[0]
# Each format's reader, its lines above the rows, and one row, in which 2048 is a size.
ROW_FORMATS = {
    "csv": (results_by_line, [HEADER], CSV_ROW),
    "custom_csv": (results_by_line, ["M;N;K;BLOCK_M;Latency (ms)"], "2048;16;32;64;0,25"),
    "json_lines": (results_by_line, [], JSON_ROW),
    "journal": (results_by_line, [], json.dumps(ROW)),
    "aiter": (
        results_by_line,
        ["cu_num,M,N,K,kernelId,splitK,us,kernelName"],
        "80,2048,5,4,7,2,5.5,a8w8_256x32x64x128",
    ),
    "tensile": (
        results_by_line,
        [f"GFlops,SizeI,SizeJ,SizeK,SizeL,TotalFlops,{printed.SOLUTION}"],
        "0,2048,1,1,1,4100,9.5",
    ),
    "tunableop": (results_by_line, [], "GemmTunableOp_Half_TN,tn_2048_64_32,Gemm_Rocblas_7,0.25"),
    "shape_list": (shapes_by_m, [], "2048x64x32 7"),
    "shape_table": (shapes_by_m, ["m,n,k,dtype,count"], "2048,64,32,bf16,7"),
    "call_log": (shapes_by_m, [], "rocblas-bench -f gemm -r s --transposeA T -m 2048 -n 2 -k 3"),
}


@pytest.mark.parametrize("kind", ROW_FORMATS)
def test_undamaged_rows_keep_their_values(write, kind):
    read, header, row = ROW_FORMATS[kind]
    before, middle, after = (row.replace("2048", str(size)).encode() for size in (2047, 2048, 2049))

    def read_with(middle):
        return read(write(b"\n".join([*map(str.encode, header), before, middle, after, b""])))

    expected = read_with(b"")
    assert len(expected) == 2 and len(read_with(middle)) == 3
    rng, compared = random.Random(kind), 0
    for _ in range(200):  # a suite is refused for most kinds of damage
        # A line break would renumber the rows after it.
        damaged = mangled(middle, rng).replace(b"\n", b"").replace(b"\r", b"")
        with contextlib.suppress(TilewrightError):
            found = read_with(damaged)
            assert {key: found.get(key) for key in expected} == expected, damaged
            compared += 1
        if compared == TRIES:
            break
    assert compared == TRIES


def test_a_stray_quote_does_not_take_the_next_row_with_it(write):
    rows = results_by_line(write(f"{HEADER}\n{CSV_ROW[:-9]}\n{CSV_ROW}\n"))
    assert "cells in a table" in rows[2]["fault"]
    assert (rows[3]["fault"], rows[3]["time_us"]) == (None, 9.5)
