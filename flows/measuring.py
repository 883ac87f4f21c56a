"""Chooses, times and checks a day's rounds in turn, on this machine's device."""

from collections import Counter

from flows.day import Day
from gpu_runner.runner import run_plan
from workloads.files import locked
from workloads.progress import say


def measure(day: Day) -> Counter[str]:
    """Time what the day lacks. Returns how many instances ended in each status.

    A round that validation would refuse ends the work: later rounds would be guided by it.
    """
    statuses: Counter[str] = Counter()
    name = day.target.name
    with locked(day.workspace.home.lock(f"device-{name}"), lambda: say(f"Waiting for {name}...")):
        while True:
            loads = day.unstored()
            if any(load.refusal for load in loads):
                break
            # A kill can tear a journal's last line. The runner mends it, so it does not count here.
            rows = [load.rows.filter(load.rows["problem"].is_not_null()) for load in loads]
            if not (work := day.next_plan(rows)):
                break
            number, plan = work
            say(day.describe_round(number))
            timed = (day.recording.play if day.recording else run_plan)(plan, day.journal(number))
            if not timed:  # all are in the journal, yet validation could not tell which they are
                break
            statuses += timed
    return statuses
