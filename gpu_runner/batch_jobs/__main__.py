"""What a job's script starts: the runner, for as long as the coordinator wants its results."""

import os
import signal
import sys
import threading
from pathlib import Path

from tilewright.gpu_runner.batch_jobs.submitter import wait_for_lease_end
from tilewright.gpu_runner.cli import main as run


def main(lease: str, *arguments: str) -> int:
    def watch() -> None:
        wait_for_lease_end(Path(lease))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    return run(arguments)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
