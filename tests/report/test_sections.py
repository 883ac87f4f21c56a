import datetime as dt

import pytest
from plotly.graph_objects import Figure

from tests.report.made_up import CRASHES, DAYS, HOSTILE, SLOW, SLOW_FROM
from tilewright.policy.policy_set import Score
from tilewright.report import cells, charts
from tilewright.report.blocks import Chart, Columns, Dropdown, Note, Table
from tilewright.report.page import build_tab, render_page
from tilewright.report.sections import roofline
from tilewright.report.trainings import Training, efficiency_chart
from tilewright.warehouse.reading import connect_readonly

pytestmark = pytest.mark.xdist_group("report")


def flattened(blocks):
    for block in blocks:
        if isinstance(block, Columns):
            yield from flattened(block.blocks)
        elif isinstance(block, Dropdown):
            yield from flattened(inner for _, view in block.views for inner in view)
        else:
            yield block


def section(tab, name):
    [found] = (item for item in tab.sections if item.name == name)
    return found


def blocks(tab, name, kind):
    return [item for item in flattened(section(tab, name).blocks) if isinstance(item, kind)]


def table(tab, name, title=""):
    [found] = (item for item in blocks(tab, name, Table) if item.title == title)
    return [[cell.text for cell in row] for row in found.rows]


def notes(tab, name):
    return " ".join(f"{note.text} {note.command}" for note in blocks(tab, name, Note))


@pytest.fixture
def on(project):
    def tab(date, today=None):
        with connect_readonly(project.home) as connection:
            return build_tab(connection, project.stored_targets()["toy"], date, today)

    return tab


def test_a_day_is_counted_and_compared_without_disturbed_or_hot_timings(tabs):
    toy = tabs["toy"]
    toy_row, new = table(toy, "changes")
    assert toy_row[:4] == ["toy", HOSTILE, "22", "1"]
    assert abs(float(toy_row[4].rstrip("%"))) < 0.3
    assert toy_row[5] == "19 instances"
    assert new[0] == HOSTILE and new[5] == "No earlier day"
    assert table(toy, "changes", "Largest changes") == []
    [record] = table(toy, "changes", "New best times")
    assert (record[0], record[2]) == ("gemm:fp16:rcr:70x64x64", "5.00 µs")
    assert section(toy, "changes").headline.detail == "of 21 problems, 2 new; 1 disturbed"
    assert "busy or throttling" in notes(toy, "changes")


def test_an_earlier_day_shows_its_own_changes_and_nothing_later(on):
    tab = on(SLOW_FROM)
    [[_, version, *_]] = blocks(tab, "changes", Table)[0].rows
    assert (version.text, version.detail) == (HOSTILE, "New version; previously 1.0")
    [move] = table(tab, "changes", "Largest changes")
    assert move[0] == SLOW and float(move[3].rstrip("%")) == pytest.approx(25, abs=1)
    assert [row[1] for row in table(tab, "regressions", "Slower (1)")] == [SLOW]
    assert table(tab, "regressions", "Used to pass (0)") == []
    assert "No failure" in notes(tab, "failures")


def test_a_day_with_no_results_names_one_that_has_some(on):
    assert "--date 2026-01-14" in notes(on(dt.date(2026, 3, 1)), "changes")


def test_a_day_in_the_future_does_not_head_the_report(on):
    tab = on(None, today=DAYS[-2])
    assert (tab.date, tab.last_date) == (DAYS[-2], DAYS[-1])
    assert "dated in the future, up to 2026-01-14" in render_page([tab], dt.datetime.now(), {})


def test_a_day_of_disturbed_timings_is_not_called_free_of_regressions(tabs):
    timings, regressions = (
        section(tabs["busy"], name).headline for name in ("changes", "regressions")
    )
    assert (timings.tone, regressions.tone, regressions.value) == ("warn", "warn", cells.NONE)
    assert "all disturbed" in timings.detail and "disturbed" in regressions.detail
    assert "could have been missed" in notes(tabs["busy"], "regressions")
    assert section(tabs["toy"], "changes").headline.tone == "plain"


def test_the_card_names_a_baseline_that_beats_any_family_s_policy(tabs):
    card = section(tabs["busy"], "efficiency").headline
    assert (card.value, card.tone) == ("0.420", "warn")
    assert card.detail == "weak; a baseline beats it: CK's rule, 0.520"
    assert section(tabs["toy"], "efficiency").headline.tone == "plain"


def test_the_card_says_that_a_rule_is_used_in_place_of_the_learned_policy(tabs):
    card = section(tabs["throttled"], "efficiency").headline
    assert card.detail == "toy uses a baseline, which beat its learned policy: CK's rule"
    assert card.tone == "warn"


def test_a_held_policy_is_announced_and_neither_it_nor_a_retired_one_is_shown_as_in_use(tabs):
    card = section(tabs["winners"], "efficiency").headline
    assert (card.value, card.tone) == ("Held", "warn")
    assert "policy accept --target winners --family toy" in notes(tabs["winners"], "efficiency")
    assert [row[:2] for row in table(tabs["winners"], "efficiency")] == [["toy", cells.NONE]]


def test_named_sizes_get_a_map_for_each_axis_and_a_retired_family_is_not_listed(tabs):
    [chart] = blocks(tabs["named"], "maps", Chart)
    titles = [chart.figure["layout"][axis]["title"]["text"] for axis in ("xaxis", "yaxis")]
    assert (chart.title, titles) == ("ROWS", ["rows", "cols"])
    assert [text for text in chart.figure["data"][0]["text"][0] if text] == ["1", "1", "8"]
    assert "Every winner has warps=4." in notes(tabs["named"], "maps")
    assert "norm" not in notes(tabs["named"], "efficiency")


def test_every_chart_has_axis_titles(tabs):
    figures = [
        chart.figure
        for tab in tabs.values()
        for part in tab.sections
        for chart in blocks(tab, part.name, Chart)
    ]
    assert len(figures) > 10
    assert all(f["layout"][axis]["title"]["text"] for f in figures for axis in ("xaxis", "yaxis"))


def test_regressions_come_with_their_versions_and_history(tabs):
    [fails] = table(tabs["toy"], "regressions", "Used to pass (1)")
    assert fails[:3] == ["open", CRASHES, "Fails"]
    [slow] = table(tabs["toy"], "regressions", "Slower (1)")
    assert slow[:2] + slow[3:] == ["open", SLOW, "1.0", HOSTILE]
    [chart] = blocks(tabs["toy"], "regressions", Chart)
    assert chart.title == f"{SLOW}: {slow[2]} from {SLOW_FROM}"
    [line] = chart.figure["data"]
    assert line["x"] == DAYS
    assert line["y"] == pytest.approx([0] * 10 + [0.25] * 4, abs=0.01)
    assert section(tabs["toy"], "regressions").headline.value == "2"


def test_a_whole_device_is_one_finding_and_is_red_only_until_it_recovered(tabs):
    tab = tabs["throttled"]
    [row] = table(tab, "regressions", "Slower (1)")
    assert row[:3] == ["recovered", "The whole device", "+30.0%"]
    [chart] = blocks(tab, "regressions", Chart)
    colours = chart.figure["data"][0]["marker"]["color"]
    assert colours == [charts.BLUE] * 7 + [charts.RED] * 3 + [charts.BLUE] * 3
    assert section(tab, "regressions").headline.value == "0"


def test_what_was_measured_after_midnight_in_utc_is_not_hidden(tabs):
    [[state, *_, first_bad]] = blocks(tabs["throttled"], "regressions", Table)[-1].rows
    assert (state.text, first_bad.detail) == ("waiting", "2026-01-14")
    assert tabs["throttled"].date == dt.date(2026, 1, 13)


def test_efficiency_follows_the_policy_in_use_and_says_what_it_is_scored_on(tabs):
    [row] = table(tabs["toy"], "efficiency")
    assert row[:4] == [HOSTILE, "0.950", "0.600, CK's rule", "7 of 9 audit problems"]
    [chart] = blocks(tabs["toy"], "efficiency", Chart)
    lines = {line["name"]: line["y"] for line in chart.figure["data"]}
    assert lines == {"Policy": [0.91, 0.95], "CK's rule": [0.6, 0.6]}


def test_a_map_puts_each_winner_at_its_size_and_is_bold_only_where_much_was_timed(tabs):
    _, _, tile, split, *_ = blocks(tabs["toy"], "maps", Chart)
    labels = tile.figure["data"][0]["text"]
    assert (labels[0][0], labels[-1][-1]) == (f"16{cells.BY}64", f"<b>128{cells.BY}64</b>")
    assert tile.figure["layout"]["xaxis"]["ticktext"] == [
        "16",
        "32",
        "64",
        "128",
        "256",
        "512",
        "1K",
    ]
    assert split.figure["data"][0]["text"][-1][-1] == "<b>8</b>"


def test_the_roof_is_the_best_measured_and_says_so(tabs):
    [chart] = blocks(tabs["toy"], "roofline", Chart)
    roof = chart.figure["data"][-1]
    assert roof["y"][-1] == pytest.approx(2e9 / 100 / 1e6)
    assert roof["name"] == "Roof: 60.0 GB/s, 20.0 TFLOPS"
    assert "best measured" in chart.caption and "1000x1000x1000" in chart.caption
    assert {"toy (cold)", "toy (hot)"} < {trace["name"] for trace in chart.figure["data"]}


def test_a_thinned_roofline_keeps_its_fastest_point_and_says_so(on, monkeypatch):
    monkeypatch.setattr(roofline, "_MAX_POINTS", 5)
    [chart] = blocks(on(None), "roofline", Chart)
    speeds = [y for trace in chart.figure["data"][:-1] for y in trace["y"]]
    assert len(speeds) == 5 and max(speeds) == 20
    assert "5 of 23 points" in chart.caption


def test_coverage_counts_families_and_weighs_suites(tabs):
    assert [HOSTILE, "gemm", "2", "13", "6", "50%"] in table(tabs["toy"], "coverage")
    assert table(tabs["toy"], "coverage", "Suites")[0] == [HOSTILE, "1 of 2", "75%"]


def test_failures_are_grouped_by_cause_and_sources_lose_their_folders(tabs):
    [cause] = table(tabs["toy"], "failures")
    assert cause == ["crashed", "toy", f"{HOSTILE} at 14", CRASHES, "1", "2", "2026-01-13"]
    [(_, source, count)] = table(tabs["toy"], "failures", "Quarantine")
    assert (source, count) == ("<img src=x onerror=window.hacked=1>.jsonl, line 284", "1")


@pytest.mark.parametrize(
    ("target", "name", "words"),
    [
        ("ffts", "changes", "first day"),
        ("ffts", "regressions", "needs several"),
        ("ffts", "efficiency", "nothing to pick"),
        ("ffts", "maps", "No timing here has a config"),
        ("toy", "efficiency", "No policy is trained yet for toy. tilewright train --target toy"),
        ("winners", "maps", "Only one config"),
        ("broken", "efficiency", "no valid timing"),
        ("broken", "roofline", "no valid timing"),
    ],
)
def test_a_section_with_nothing_to_show_says_why(tabs, target, name, words):
    assert words in notes(tabs[target], name)


def test_winners_alone_get_no_score(tabs):
    [[_, score, _, basis, *_]] = blocks(tabs["winners"], "efficiency", Table)[0].rows
    assert score.text == cells.NONE and "only each problem's winning config" in basis.detail


def test_a_first_training_is_drawn_as_bars_best_first():
    scores = {"ck_rule": Score(6, 0, 14, 0.6), "policy": Score(6, 0, 14, 0.9), "xetla": Score(1, 5)}
    chart = efficiency_chart([Training(dt.datetime(2026, 1, 1), "promoted", "", 9, scores)])
    [bars] = Figure(chart.figure).data
    assert (bars.y, bars.x) == (("Policy", "CK's rule"), (0.9, 0.6))


def test_every_figure_is_one_that_plotly_knows(tabs):
    for item in tabs["toy"].sections:
        for chart in blocks(tabs["toy"], item.name, Chart)[:1]:
            assert Figure(chart.figure).data  # plotly.js would ignore a misspelt key


@pytest.mark.parametrize(
    ("part", "words"), [(0, "0%"), (1, "<1%"), (500, "50%"), (999, ">99%"), (1000, "100%")]
)
def test_a_share_is_never_rounded_to_all_or_nothing(part, words):
    assert cells.share(part, 1000).text == words
