import bz2
import gzip
import io

import polars as pl
import pytest

from tilewright.core.errors import TilewrightError

PLAIN = "m,n,k,count\n8,2048,64,1500\n3,5,7,2\n"
ENTRIES = [("gemm:fp16:rcr:8x2048x64", 1500), ("gemm:fp16:rcr:3x5x7", 2)]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.encode("utf-8-sig"),
        gzip.compress(PLAIN.encode(), mtime=0),
        bz2.compress(PLAIN.encode(), 1),
        "Größen\n\n".encode("cp1252") + PLAIN.encode(),
        f"```csv\n{PLAIN}```\n",
        f"Sizes (m, n, k) of a model\n{PLAIN}",
        f"# m,n,k are sizes, count is calls\n{PLAIN}",
        "# M N K calls\n8 2048 64 1500\n3  5\t7 2\n",
        ',K,N,M,Call Count,\n0,64,"2,048",8.0,"1,500",\n,,,,,\n1,7,5,3,2,\n',
        "m;n;k;count\n8;2.048;64;1.500\n3;5;7;2\n",
        "| m | n | k | count |\n|---|---|---|---|\n| 8 | 2048 | 64 | 1500 |\n| 3 | 5 | 7 | 2 |\n",
        "m,n,k,count\n8,2048,64,1000\n3,5,7,2\nm,n,k,count\n8,2048,64,500\n",
        "8, 2048, 64, 1500\n3, 5, 7, 2\n",
        "8x2048x64 1500\n# small\n3 X 5 X 7\n3\u00d75\u00d77  # again\n",
        "shape,count\n8x2048x64,1500\n3x5x7,2\n",
        "problem,weight\ngemm:fp16:rcr:8x2048x64,1500\n3x5x7,2\n",
        '{"m": 8, "n": 2048, "k": 64, "count": 1500}\n{"m": 3, "n": 5, "k": 7, "count": 2}\n',
        '[{"m": 8, "n": 2048, "k": 64, "count": 1500},\n{"m": 3, "n": 5, "k": 7, "count": 2}]',
    ],
)
def test_every_spelling_gives_the_same_suite(suite, content):
    assert suite(content)[0] == ENTRIES


@pytest.mark.parametrize(
    "total", ["Grand total,11,2053,71,1502,x", "Average,5.5,1026.5,35.5,,", ",11,2053,71,1502,"]
)
def test_a_row_of_totals_is_no_shape(suite, total):
    entries, notices = suite(
        f"layer,m,n,k,count,note\nsum,8,2048,64,1500,a\nb,3,5,7,2,b\n{total}\n"
    )
    assert entries == ENTRIES
    assert "rows of totals: 1" in notices


def test_transposes_and_a_second_dtype_in_columns(suite):
    entries, notices = suite("m,n,k,A,B,a_type,b_type\n1,2,3,T,N,f8_r,bf8_r\n1,2,3,T,N,int8,fp16\n")
    assert entries == [("gemm:fp8_bf8:rcc:1x2x3", 1)]
    assert "different types: 1" in notices


def test_parquet(suite):
    pl.read_csv(PLAIN.encode()).write_parquet(file := io.BytesIO())
    assert suite(file.getvalue())[0] == ENTRIES


@pytest.mark.parametrize("header", ["", "problem\n"])
def test_problems_of_any_op_one_a_line(suite, header):
    keys = [
        "grouped_gemm:bf16:rcr:1+2x64x64,3x8x8",
        "conv_bwd_weight:fp16:batch=2:in=4:out=8:input=9x9:filter=3x3",
        "gemm_multi_d:fp16:rcr:1x2x3:d=1",
    ]
    assert suite(header + "\n".join(keys)) == ([(key, 1) for key in keys], "")


def test_defaults_fill_only_gaps(suite):
    entries, notices = suite("m,n,k,dtype\n1,2,3,f32_r\n4,5,6,\n", dtype="bf16", layout="NN")
    assert entries == [("gemm:fp32:ccc:1x2x3", 1), ("gemm:bf16:ccc:4x5x6", 1)]
    assert notices == ""


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("1,2,3\n", "columns are taken as m, n, k."),
        ("1x2x3\n", "fp16 is assumed. --dtype"),
        ("My shapes\n1x2x3\n", "Passed over line 1"),
        ("My shapes\nm,n,k\n1,2,3\n", "above the table, on line 1"),
        ("m,n,k,Cuont\n1,2,3,4\n", "not used: Cuont"),
        ("m,n,k,count\n1,2,3,\n", "Rows with no count weigh 1"),
        ("m,n,k,opA,opB\n1,2,3,N,T\n", "NT is crc"),
    ],
)
def test_what_is_assumed_is_said(suite, content, notice):
    assert notice in suite(content)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("m,n,k\n", "no rows"),
        ("m,n,k\n1,2,3\n\n4,five,6\n", "line 4: n is 'five'"),
        ("m,n,k\n1,2,3\n4,5\n", "line 3: k is missing"),
        ("m,n,k\n1,2,3\n4,5,6,7\n", "line 3: 4 cells"),
        ("m,n,k\n#N/A,2,3\n", "line 2: m is missing"),
        ("m,n,k\n0,2,3\n", "line 2: m is 0"),
        ("m,n,k\n1.5,2,3\n", "line 2: m is '1.5'"),
        ("m;n;k\n1.000;2;3\n", "line 2: m is '1.000'"),
        ('m,n,k,note\n1,2,3,"oops\n4,5,6,a\n7,8,9,b\n', "line 2: a quote opens"),
        ("m,n,k,count\n1,2,3,-1\n", "line 2: count is '-1'"),
        ("m,n,k,count\n1,2,3,0\n", "every count is 0"),
        ("m,n,k,M\n1,2,3,4\n", "two columns named m"),
        ("function,m,n,k\ngemm_ex,1,2,3\nsyrk,1,2,3\n", "line 3: syrk is not a GEMM"),
        ("op,m,n,k\nfft,1,2,3\n", "line 2: m, n and k do not describe a fft"),
        (",2,3\n4,5,6\n", "line 1: m is missing"),
        ("l,2,3\n4,5,6\n", "line 1: m is 'l'"),
        ("depth,rows,cols\n4,5,6\n", "no header with"),
        ("1,2,3,4,5\n", "no header with"),
        ("1x2\n4x5x6\n", "line 1: '1x2' is not a shape"),
        ("4x5x6\n1x2x3x4\n", "line 2"),
        ("Server started\nServer stopped\n", "or a log of"),
        (b"PK\x03\x04", "Save the table as CSV"),
        (b"\x7fELF\x02\x01\x01\0\0", "not a text file"),
    ],
)
def test_refusals_name_the_file_and_the_cause(suite, content, message):
    with pytest.raises(TilewrightError, match=r"input\.txt") as error:
        suite(content)
    assert message in str(error.value)


def test_aiter_columns(suite):
    entries, _ = suite(
        "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n"
        "1,64,128,True,torch.bfloat16,torch.float32,False,False\n"
        "2,64,128,False,torch.float8_e4m3fnuz,torch.bfloat16,True,True\n"
    )
    assert [key for key, _ in entries] == [
        "gemm:bf16:rcr:1x64x128:out=fp32:bias",
        "gemm_preshuffle:fp8:rcr:2x64x128:scaling=tensor",
    ]


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("a8w8_untuned_gemm", "M,N,K\n1,2,3", "gemm:int8:rcr:1x2x3:out=bf16:scaling=rowwise"),
        (
            "a8w8_bpreshuffle_untuned_gemm",
            "M,N,K,q_dtype_w\n1, 2, 3,torch.float8_e4m3fn",
            "gemm_preshuffle:fp8:rcr:1x2x3:scaling=rowwise",
        ),
        ("a8w8_blockscale_untuned_gemm", "M,N,K\n1,2,3", "gemm:fp8:rcr:1x2x3:scaling=block"),
        ("a4w4_blockscale_untuned", "M,N,K\n1,2,3", "gemm:fp4:rcr:1x2x3:out=bf16:scaling=block"),
        ("bf16_untuned_batched_gemm", "B,M,N,K\n9,1,2,3", "gemm:bf16:rcr:1x2x3:batch=9"),
    ],
)
def test_aiter_family_in_the_name(suite, name, content, key):
    entries, notices = suite(content, f"{name}.csv")
    assert entries == [(key, 1)]
    assert "family in its name" in notices
