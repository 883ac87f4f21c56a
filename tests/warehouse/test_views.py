import pytest

HEADER = "target,date,version,m,n,k,tile_m,status,time_us\n"


def row(day, tile_m, time_us, version="v1", status="ok", m=8):
    return f"h100,2026-01-{day:02},{version},{m},8,64,{tile_m},{status},{time_us}\n"


def test_results_has_the_promised_columns_and_works_out_tflops(add, ask):
    add(HEADER + row(5, 16, 2, m=1000))
    promised = """date, measured_at, target, cu_count, device, host, version, op, family, dtype,
        layout, m, n, k, batch, problem, config, tile_m, tile_n, tile_k, split_k"""
    assert ask(f"SELECT {promised}, slowdown FROM regressions") == []
    [found] = ask(f"SELECT {promised}, time_us, tflops, source FROM results")
    assert found[15:17] == ("gemm:fp16:rcr:1000x8x64", '{"tile_m":16}')
    assert found[-2] == pytest.approx(2 * 1000 * 8 * 64 / 2 / 1e6)


def test_every_row_is_in_exactly_one_view(add, ask):
    add(HEADER + row(5, 16, 2) + row(5, 32, "", status="crashed") + row(5, 64, -3))
    lines = [ask(f"SELECT line FROM {view}") for view in ("results", "failures", "quarantine")]
    assert lines == [[(2,)], [(3,)], [(4,)]]
    assert ask("SELECT timings, failures, quarantined FROM loads") == [(1, 1, 1)]


def test_a_config_that_was_once_wrong_never_wins(add, ask):
    add(HEADER + row(5, 16, 1) + row(6, 16, 1, status="wrong") + row(5, 32, 9))
    assert ask("SELECT tile_m, candidates FROM best_configs") == [(32, 1)]


def test_the_best_config_is_that_of_the_newest_version(add, ask):
    add(HEADER + row(6, 16, 20, "new") + row(6, 32, 15, "new"))
    add(HEADER + row(5, 16, 10, "old") + row(5, 32, 15, "old") + row(5, 16, 3, "old", m=9))
    best = ask("SELECT m, tile_m, version FROM best_configs ORDER BY m")
    assert best == [(8, 32, "new"), (9, 16, "old")]


def test_old_versions_stop_filling_in_once_the_newest_has_enough(add, ask):
    add(HEADER + row(5, 16, 1, "old", m=5000))
    add(HEADER + "".join(row(6, 16, 1, "new", m=m) for m in range(1, 1001)))
    assert ask("SELECT DISTINCT version FROM current_instances") == [("new",)]
