"""`python -m gpu_runner.launcher LEASE ARGUMENTS...`: the runner, as a batch job starts it.

Killing `sbatch` does not cancel its job. So the coordinator keeps rewriting a lease file, and the
job stops itself when that file is removed or no longer changes.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from tilewright.gpu_runner import cli

_POLL_S = 0.25
_LEASE_TIMEOUT_S = 30.0  # a network disk can stall for a while


def wait_for_lease_end(lease: Path) -> None:
    """Return when the lease ends. Compare its text, not its time, as hosts' clocks may differ."""
    last_text, changed_at = None, time.monotonic()
    while lease.exists() and time.monotonic() - changed_at < _LEASE_TIMEOUT_S:
        with suppress(OSError):
            if (text := lease.read_bytes()) != last_text:
                last_text, changed_at = text, time.monotonic()
        time.sleep(_POLL_S)


def main(lease: str, *arguments: str) -> int:
    def stop_when_lease_ends() -> None:
        wait_for_lease_end(Path(lease))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_lease_ends, daemon=True).start()
    return cli.main(arguments)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
