import pytest

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Variant
from tilewright.core.ops.named import NamedProblem


def test_a_key_keeps_the_spelling_and_order_of_its_sizes():
    problem = parse_problem("RMSNorm:rows=4096:dtype=torch.float16:ROWS=2:causal='1'")
    assert problem.key == "RMSNorm:causal='1':dtype=fp16:rows=4096:ROWS=2"
    assert problem.dims == {"rows": 4096, "ROWS": 2}
    assert problem.variant.tags == {"causal": "1", "dtype": "fp16"}
    assert Variant.from_json(problem.variant.to_json()) == problem.variant


@pytest.mark.parametrize("text", ["a:b=c", "it's 100%", "-1.5", "", "größe", "x,y", True])
def test_any_name_and_tag_survives_the_key(text):
    problem = NamedProblem.of(f"op {text}!", {f"size {text}!": 3}, {"tag": text})
    assert parse_problem(problem.key) == problem


def test_one_size_in_eight_is_held_out_whatever_the_order_and_tags():
    problems = [NamedProblem.of("op", {"a": a, "b": 7}, {"dtype": "fp16"}) for a in range(1, 801)]
    assert 70 < sum(problem.is_audit for problem in problems) < 130
    for problem in problems:
        assert NamedProblem.of("op", problem.in_order("ba").dims).is_audit == problem.is_audit


@pytest.mark.parametrize(
    ("text", "cause"),
    [("op:a=0", "a is 0"), ("op:a=1.5", "whole number"), ("op:a=1:a=2", "a is given twice")],
)
def test_a_bad_key_names_its_cause(text, cause):
    with pytest.raises(TilewrightError, match=cause):
        parse_problem(text)
