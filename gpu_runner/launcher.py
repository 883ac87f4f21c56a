"""`python -m gpu_runner.launcher`, which job scripts queued by release 0.1.0 still start."""

import sys

from tilewright.gpu_runner.batch_jobs.__main__ import main

if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
