"""Builds the double, laid out as a ROCm installation that suits the installed hip-python."""

import subprocess
from importlib import metadata
from pathlib import Path


def hip_python_release():
    return int(metadata.version("hip-python").partition(".")[0])


def install(root):
    runtime = root / "lib" / "libamdhip64.so"
    runtime.parent.mkdir()
    source = Path(__file__).parent / "runtime.c"
    version = f"-DHIP_VERSION={60400001 if hip_python_release() < 7 else 70200001}"
    subprocess.run(["cc", "-shared", "-fPIC", version, "-o", runtime, source], check=True)
    for name in ("libhipblas.so", "libhipblaslt.so", "libhipfft.so", "libhiprtc.so"):
        runtime.with_name(name).symlink_to(runtime)
    return root
