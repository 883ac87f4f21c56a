"""Builds the double, laid out as a ROCm installation."""

import subprocess
from pathlib import Path


def install(root):
    runtime = root / "lib" / "libamdhip64.so"
    runtime.parent.mkdir()
    source = Path(__file__).parent / "runtime.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", runtime, source], check=True)
    for name in ("libhipblas.so", "libhipblaslt.so", "libhipfft.so", "libhiprtc.so"):
        runtime.with_name(name).symlink_to(runtime)
    return root
