"""Finds a date, a version or a device in a path. The file name wins, then the nearest folder."""

import contextlib
import datetime as dt
import re
from collections.abc import Mapping

from tilewright.core.status import FIRST_DATE
from tilewright.core.targets import Target, devices_named_in, models_named_in

# 2026-03-02, 2026_03_02, 2026.03.02, folders 2026/03/02, and 20260302 with or without a time.
_DATE = re.compile(
    r"(?<![0-9])(?=(20\d\d)([-_./]?)(\d\d)\2(\d\d)(?:(?:[01]\d|2[0-3])(?:[0-5]\d){1,2})?(?![0-9]))"
)
_HEX_HASH = re.compile(r"(?<![0-9a-z])(?=[0-9]*[a-f])[0-9a-f]{12,}(?![0-9a-z])")
_VERSION = re.compile(
    r"(?<![a-z])(rocm|rocblas|hipblaslt|rocfft|miopen|tensile|ck|aiter|triton|cuda|cublas)"
    r"[-_ =]?v?(\d{1,3}(?:\.\d{1,3}){1,3})(?!\d)"
    r"|/(v?\d{1,3}(?:\.\d{1,3}){1,2})(?=/|\.[a-z])"  # bare: a whole name, and no IP address
)
# In b200_m64 and h100_w100, b200 is more likely a batch and h100 a height than a device.
_SIZE_LIKE_DEVICE = re.compile(r"(?<![a-z0-9])(b200(?=[-_][mnkchs]\d)|h[128]00(?=[-_]w\d))")
_ARCH = re.compile(
    r"(?<![a-z0-9])(gfx[0-9]{2,3}[0-9a-f]|sm_[0-9]{2,3})(?![a-z0-9])(?:_(\d+)(cu)?)?"
)


def date_from_path(path: str) -> dt.date | None:
    """Return the last plausible date in the path. Digits inside a hash do not count."""
    for year, _, month, day in reversed(_DATE.findall(_HEX_HASH.sub("", path))):
        with contextlib.suppress(ValueError):
            date = dt.date(int(year), int(month), int(day))
            if FIRST_DATE <= date <= dt.date.today() + dt.timedelta(days=1):
                return date
    return None


def version_from_path(path: str) -> str | None:
    """Return the last version in the path: `rocm_6.3.4` gives `rocm-6.3.4`, and `v1.2/` `v1.2`."""
    for software, number, bare in reversed(_VERSION.findall(path.lower())):
        return str(bare) or f"{software}-{number}"
    return None


def device_from_path(path: str, known: Mapping[str, Target]) -> tuple[str, int] | None:
    """Return the architecture and CU count that the path names. The count is 0 if unknown."""
    return _find_device(_SIZE_LIKE_DEVICE.sub("", path.lower()), known) or _find_device(
        path.lower(), known
    )


def model_from_path(path: str) -> str | None:
    """Return the one model that the file's name, or else the nearest folder with any, names."""
    parts = [*path.split("/"), *_SIZE_LIKE_DEVICE.sub("", path.lower()).split("/")]
    models = next(filter(None, map(models_named_in, reversed(parts))), set[str]())
    return models.pop() if len(models) == 1 else None


def _find_device(path: str, known: Mapping[str, Target]) -> tuple[str, int] | None:
    arch = None
    for part in reversed(path.split("/")):
        devices = devices_named_in(part)
        for name, count, unit in _ARCH.findall(part):
            # In gfx942_80 the number counts CUs. In gfx942_2026 or gfx942_1 it does not.
            if count and (unit or (16 <= int(count) <= 512 and int(count) % 2 == 0)):
                devices.add((name, int(count)))
            arch = arch or name
        # A user's own target can have any name, so only a folder or a whole stem counts.
        target = known.get(part) or known.get(part.partition(".")[0])
        if target and target.name not in ("cpu", target.arch):
            devices = {(target.arch, target.cu_count)}
        if matching := [device for device in devices if arch in (None, device[0])]:
            if len({name for name, _ in matching}) > 1:
                return None
            return matching[0] if len(matching) == 1 else (matching[0][0], 0)
    return (arch, 0) if arch else None
