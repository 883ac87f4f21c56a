"""Tables and journals of problems with named sizes and tags."""

import json

import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.files import format_header
from tilewright.formats import journal
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import read_results
from tilewright.formats.results import NotResultsError


@pytest.fixture
def read(write):
    """Reads a table whose lines are separated by |. `dims` and `tags` are separated by spaces."""

    def read(text, dims="", tags="", ignore=(), **options):
        names = {"dims": tuple(dims.split()), "tags": tuple(tags.split())}
        path = write(text.replace("|", "\n") + "\n")
        return read_results(path, ReadOptions(**names, **options), ignore).frame

    return read


def instances(frame):
    return [(problem, json.loads(config)) for problem, config in frame["problem", "config"].rows()]


@pytest.mark.parametrize(
    ("text", "options", "problem", "axes"),
    [
        ("op,ROWS,rows,us|r,2,8,1.5", {"dims": "rows"}, "r:rows=8", {"ROWS": 2}),
        ("op,ROWS,rows,us|r,2,8,1.5", {"dims": "ROWS"}, "r:ROWS=2", {"rows": 8}),
        ("op,ROWS,rows,us|r,2,8,1.5", {"dims": "rows", "ignore": ["ROWS"]}, "r:rows=8", {}),
        ("OP;Rows;DTYPE;US|r;8;torch.half;1,5", {"dims": "rows"}, "r:dtype=fp16:rows=8", {}),
        ("op;n;B;us|r;4.096;1.024;1,5", {"dims": "n"}, "r:n=4096", {"B": 1024}),
        ("op;n;B;us|r;8;1.125;1.5", {"dims": "n"}, "r:n=8", {"B": 1.125}),
        ("n,us|8,1.5", {"dims": "n", "op": "r", "dtype": "int4"}, "r:dtype=int4:n=8", {}),
        ("op,n,us|a,4,1.5|r,8,1.5", {"dims": "n", "op": "r"}, "r:n=8", {}),
        ("op,n,causal,us|r,8,True,1.5", {"dims": "n", "tags": "causal"}, "r:causal=true:n=8", {}),
        ("op,date,status,select,us|r,1,2,3,1.5", {"dims": "status date", "tags": "select"},
         "r:select='3':status=2:date=1", {}),
        ("op,n,m,batch,LAYOUT,tile_m,split_k,line,METHOD,us|r,8,1,2,x,big,0,3,4,1.5", {"dims": "n"},
         "r:n=8", {"m": 1, "batch": 2, "LAYOUT": "x", "tile_m": "big", "split_k": 0, "line": 3,
                   "METHOD": 4}),
        ("op,n,BLOCK_S,BLOCK_M,ms,gbps|r,8,2,4,0.0015,9.5", {"dims": "n"},
         "r:n=8", {"BLOCK_S": 2, "BLOCK_M": 4}),
        ("op,n,scaling,bias,us|r,8,block,no,1.5", {"dims": "n"}, "r:bias=no:scaling=block:n=8", {}),
        ("op,n,scaling,out_dtype,us|r,8,none,,1.5", {"dims": "n"}, "r:n=8", {}),
        ("op,n,iters,time_us,gbps|r,8,2,1.5,9.5", {"dims": "n"}, "r:n=8", {"iters": 2}),
        ("op,problem,n,us|r,llama,8,1.5", {"dims": "n"}, "r:n=8", {}),
        ("name,R,bs,t|r,8,2,1.5",
         {"dims": "rows", "columns": (("op", "name"), ("rows", "R"), ("BLOCK", "bs"),
                                      ("time_us", "t"))}, "r:rows=8", {"BLOCK": 2}),
        ("problem,rows,ROWS,us|r:rows=8,8,2,1.5", {}, "r:rows=8", {"ROWS": 2}),
        ("M,N,K,BLOCK_M,us|1,2,3,16,1.5", {"dims": "k m n"}, "gemm:fp16:rcr:1x2x3", {"tile_m": 16}),
        ("M,N,K,BLOCK_M,us|1,2,3,16,1.5", {"dims": "M N K", "op": "mm"},
         "mm:M=1:N=2:K=3", {"BLOCK_M": 16}),
        ("m,n,k,layout,act,us|1,2,3,rcr,relu,1.5", {"dims": "m n k", "tags": "act"},
         "gemm:act=relu:layout=rcr:m=1:n=2:k=3", {}),
        ("m,n,k,Bytes,tags,time_us|1,2,3,8,a,1.5", {},
         "gemm:fp16:rcr:1x2x3", {"bytes": 8, "tags": "a"}),
    ],
)  # fmt: skip
def test_columns_are_sorted_into_sizes_tags_and_axes(read, text, options, problem, axes):
    frame = read(text, **options)
    assert instances(frame) == [(problem, axes)]
    assert frame["time_us", "fault"].row(0) == (1.5, None)


def test_each_row_of_a_mixed_table_is_read_as_its_own_kind(read):
    frame = read("problem,BLOCK_M,time_us|r:n=8,16,1|gemm:fp16:rcr:8x8x8,32,2|r:n=9,64,3")
    assert [axes for _, axes in instances(frame)] == [
        {"BLOCK_M": 16},
        {"tile_m": 32},
        {"BLOCK_M": 64},
    ]
    assert frame["m", "tile_m"].rows() == [(None, None), (8, 32), (None, None)]


def test_a_row_with_a_bad_size_says_why(read):
    frame = read("op,n,us|r,,1|r,0,1|r,-2,1|r,1.5,1|,8,1|r,8.0,1", "n")
    faults = ["n is missing", "n is 0,", "n is -2,", "n is '1.5',", "op is missing"]
    assert all(map(str.startswith, frame["fault"][:-1], faults))
    assert frame["problem"].to_list() == [None] * 5 + ["r:n=8"]


def test_a_failed_build_is_a_failure_in_the_usual_words(read):
    frame = read("op,n,us,status|r,8,,Build failed|r,8,,OutOfResources|r,8,1,mismatch", "n")
    assert frame["status"].to_list() == ["unsupported", "unsupported", "wrong"]


def test_an_op_called_max_is_no_row_of_totals(read):
    assert len(read("op,n,us|max,1,1.5|max,2,|Total,3,", "n")) == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("rows,cols,BLOCK,ms|8,8,2,1.5", {}, "--dims rows,cols --op NAME"),
        ("op,rows,ROWS,us|r,8,1,1.5|r,8,2,1.5|r,8,4,1.5", {}, "--dims rows, and"),
        ("op,m,n,k,experts,num_warps,us|moe,1,2,3,8,4,1.5", {}, "--dims m,n,k,experts, and"),
        ("op,n,causal,us|r,8,true,1.5|r,8,false,1.5", {}, "--dims n --tags causal, and"),
        ("op,rows,us|r,8,1.5", {"dims": "rowz"}, "'rowz'. Did you mean rows"),
        ("op,rows,us|r,8,1.5", {"dims": "rows", "tags": "causal"}, "Unknown column 'causal'"),
        ("op,rows,us|r,8,1.5", {"dims": "rows ROWS"}, "the same column"),
        ("op,rows,us|r,8,1.5", {"dims": "rows", "tags": "rows"}, "rows is given twice"),
        ("op,rows,us|r,8,1.5", {"tags": "rows"}, "--tags needs --dims"),
        ("op,rows,us|r,8,1.5", {"dims": "rows", "ignore": ["rows"]}, "cannot be ignored"),
        ("rows,us|8,1.5", {"dims": "rows"}, "--op"),
        ("op,n,us|a,8,1.5|b,8,1.5", {"dims": "n", "op": "c"}, "Choose from: a, b"),
        ("m,n,k,M,us|1,2,3,4,1.5", {}, "two columns named m"),
    ],
)
def test_a_table_that_cannot_be_read_gets_the_cure(read, text, options, message):
    with pytest.raises(TilewrightError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("rows,sections|8,2", "a list of shapes"),
        (json.dumps(format_header("export", 2), indent=1), "a policy"),
    ],
)
def test_a_suite_or_a_policy_beside_the_tables_is_passed_over(read, text, kind):
    with pytest.raises(NotResultsError, match=kind):
        read(text, "rows sections", op="r")


def test_the_work_of_an_instance_is_kept_and_is_no_axis(read, monkeypatch):
    work = {"programs": 4, "flops": 1e9, "bytes": 512}
    table = read("op,n,split_k,programs,flops,bytes,time_us|r,8,auto,4,1e9,512,1.5", "n")
    row = {"problem": "r:n=8", "config": {"split_k": "auto"}, "status": "ok", "time_us": 1.5}
    monkeypatch.setattr(journal, "read_native", lambda *_: pytest.fail("read as a table"))
    for frame in (table, read(json.dumps(format_header("results", 1) | row | work))):
        assert instances(frame) == [("r:n=8", {"split_k": "auto"})]
        assert frame["programs", "flops", "bytes_moved", "split_k"].row(0) == (4, 1e9, 512, None)
