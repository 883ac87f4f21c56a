import datetime as dt
from dataclasses import replace

import pytest

from tests.warehouse.made_up import load_of, row
from tilewright.core.instances import Config, Instance
from tilewright.core.ops import parse_problem
from tilewright.core.plans import Plan, read_plan
from tilewright.core.status import Status
from tilewright.core.targets import find_target
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.journal import journal_row, open_journal
from tilewright.gpu_runner.timing import Outcome
from tilewright.warehouse import queries, store
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly

MAIN = [row(10, day=day) for day in (1, 2, 3)]
BRANCH = [
    *(row(20, day=day, version="v2") for day in (4, 5, 6)),
    row(1, tile_m=32),
    row(day=7, status="wrong"),
    row(target="other"),
    row(-1, quarantine_reason="negative"),
    MAIN[0],
]
MAIN_VIEWS = ("results", "failures", "current_instances", "best_configs", "regressions", "suspects")


def main_history(home):
    with connect_readonly(home) as connection:
        return [
            *(connection.execute(f"FROM {view} ORDER BY ALL").fetchall() for view in MAIN_VIEWS),
            queries.stored_targets(connection),
            queries.untrained_loads(connection),
            queries.last_timed(connection, "h100", {}).rows(),
            queries.day_outcomes(connection, "h100", dt.date(2026, 1, 5)).rows(),
        ]


def on_branch(name, rows):
    return load_of(*(item | {"branch": name} for item in rows))


@pytest.fixture
def home(tmp_path):
    store.add_loads(home := Home(tmp_path), [load_of(*MAIN)])
    return home


def test_a_branch_and_its_withdrawal_change_nothing_in_the_main_history(home, query_rows):
    before = main_history(home)
    added = store.add_loads(home, [on_branch("pr-1", BRANCH)])
    assert main_history(home) == before
    assert added.rows() == query_rows("FROM loads WHERE branch = 'pr-1' ORDER BY target, date")
    assert query_rows("SELECT count(*), count(time_us) FROM branch_results") == [(7, 6)]
    assert query_rows("SELECT branch FROM quarantine") == [("pr-1",)]
    store.withdraw(home, added["load_id"])
    assert main_history(home) == before
    assert query_rows("FROM branch_results") == []


def test_a_row_is_a_repeat_only_within_its_branch(home):
    new = row(day=9)
    loads = [on_branch(name, [new]) for name in ("a", "b", "a")] + [load_of(new), load_of(*MAIN)]
    assert store.add_loads(home, loads)["branch"].to_list() == ["a", "b", None]


@pytest.mark.parametrize("problem", ["gemm:fp16:rcr:8x8x8", "r:n=8"])
def test_the_results_of_a_plan_are_imported_onto_its_branch(problem, tmp_path, load):
    instance = Instance(parse_problem(problem), "mine", Config.of({"x": 1}))
    Plan(dt.date(2026, 1, 5), find_target("h100"), (instance,), branch="pr").write(tmp_path / "p")
    plan, output = read_plan(tmp_path / "p"), tmp_path / "output"
    device = DeviceInfo("cuda", "H100", "sm_90", 132, 0, "", "", {})
    with open_journal(output, plan, {}) as journal:
        journal.append_rows([journal_row(plan, device, instance, Outcome(Status.OK, None, (5.0,)))])
    for branch in ("pr", None):
        with open_journal(output, replace(plan, branch=branch), {}) as journal:
            assert journal.contains(instance) == (branch == "pr")

    def imported(**flags):
        return load(output.read_text(), "results.jsonl", **flags).rows["branch", "config"].row(0)

    assert imported() == imported(ignore=("host",)) == ("pr", '{"x":1}')
    assert imported(branch="main")[0] is None
