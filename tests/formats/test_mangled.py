"""A damaged file gives a result or a message, never a traceback."""

import contextlib
import gzip
import io
import random

import polars as pl
import pytest

from tilewright.core.errors import TilewrightError
from tilewright.formats.ck_config import read_ck_config
from tilewright.formats.feasible_rows import read_feasible_rows
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.shapes import read_shapes

TRIES = 25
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
