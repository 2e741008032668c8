"""The file in which `saturate calibrate` keeps what it measured of a processor."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

VERSION = 1
MOST_BYTES = 4096
# The fields of a Machine that are measured, and the values that a real one can have.
RANGES = {
    "hertz": (1e8, 2e10),
    "l2_bandwidth": (0.25, 256.0),
    "l3_bandwidth": (0.25, 256.0),
    "memory_bandwidth": (0.25, 256.0),
}


def path(cpu: str) -> Path:
    import platformdirs

    return platformdirs.user_config_path("saturate") / f"machine-{cpu}.json"


def document(values: Mapping[str, float]) -> bytes:
    return json.dumps({"version": VERSION, **values}, indent=2).encode() + b"\n"


def measured(cpu: str) -> dict[str, float]:
    """The stored fields, or none if the file is missing, damaged or of another version."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RuntimeError):
        file = path(cpu)
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            stored = json.loads(file.read_bytes())
            sane = all(low <= stored[name] <= high for name, (low, high) in RANGES.items())
            if sane and stored["version"] == VERSION:
                return {name: float(stored[name]) for name in RANGES}
    return {}
