"""Tests the verdicts on many series at once. One warehouse holds every case, each as a device."""

import numpy as np
import pytest

SERIES, DAYS = 120, 20


def slowed(factor, days=slice(12, None), series=slice(None)):
    factors = np.ones((SERIES, DAYS))
    factors[series, days] = factor
    return factors


def cases(rng):
    gaps = np.where(rng.random((SERIES, DAYS)) < 0.3, np.nan, 1)
    spikes = np.ones((SERIES, DAYS))
    spikes[np.arange(20, 80), np.arange(60) % 12] = 1.3
    device, one = ("device", "open", 12), ("instance", "open", 12)
    return {
        "slower": (slowed(1.1), [device]),
        "too little slower": (slowed(1.02), []),
        "unevenly slower": (slowed(rng.uniform(1.05, 1.4, (SERIES, 1))), [device]),
        "a little slower, with gaps": (slowed(1.05) * gaps, [device]),
        "slower, with spikes": (slowed(1.1) * slowed(1.3, 12, slice(5)), [device]),
        "slower, and one more so": (slowed(1.1) * slowed(1.3, series=0), [device, one]),
        "slower, and then one": (
            slowed(1.1) * slowed(1.15, slice(16, None), 0),
            [device, ("instance", "open", 16)],
        ),
        "slower for a while": (slowed(1.2, slice(12, 16)), [("device", "recovered", 12)]),
        "slower twice": (
            slowed(1.1) * slowed(1.1, slice(16, None)),
            [device, ("device", "open", 16)],
        ),
        "slower for a day": (slowed(1.2, 12), []),
        "slower for a day, and one for good": (slowed(1.2, 12) * slowed(1.2, series=0), [one]),
        "unsteady": (slowed(rng.lognormal(0, 0.03, DAYS), slice(None)), []),
        "a third slower": (slowed(1.15, series=slice(40)), [one] * 40),
        "spiky, one slower": (spikes * slowed(1.15, series=0), [one]),
        "spiky, one twice in a row": (spikes * slowed(1.3, slice(12, 14), 0), []),
        "failing for a while": (slowed(np.inf, slice(12, 15)), [("failure", "recovered", 12)]),
    }


@pytest.fixture(scope="module")
def checked(new_histories):
    histories, rng = new_histories(), np.random.default_rng(7)
    rows, expected = [], {}
    for name, (factors, expected[name]) in cases(rng).items():
        noise = rng.normal(size=factors.shape) * rng.uniform(0.003, 0.015, (SERIES, 1))
        for m, times in enumerate((100 * factors * np.exp(noise)).tolist(), 1):
            times = [None if x != x else "crashed" if x == np.inf else x for x in times]
            rows += histories.rows(times, m, device=name, host=name)
    histories.add(rows)
    return histories, expected


def test_each_device_gives_its_findings(checked):
    histories, expected = checked
    events = histories.events().sort("day", "kind")
    events = events.filter(events["status"].is_in(["open", "recovered"]))
    found = {name: events.filter(device=name)["kind", "status", "day"].rows() for name in expected}
    assert {k: v for k, v in found.items() if v != expected[k]} == {}


def test_a_slow_day_is_one_suspect(checked):
    events = checked[0].events().filter(device="slower for a day", day=12)
    assert events["kind", "status", "series"].rows() == [("device", "cleared", SERIES)]


def test_a_devices_finding_has_its_versions_and_history(checked):
    histories, _ = checked
    [found] = histories.events().filter(device="slower", kind="device").to_dicts()
    assert (found["last_good_version"], found["first_bad_version"]) == ("v11", "v12")
    assert (found["series"], found["problem"], found["m"]) == (SERIES, None, None)
    history = histories.query(f"FROM finding_history WHERE id = '{found['id']}' ORDER BY date")
    assert history["slowdown"].to_list() == pytest.approx([1] * 12 + [1.1] * 8, abs=0.006)
    assert found["slowdown"] == pytest.approx(1.1, abs=0.006)
