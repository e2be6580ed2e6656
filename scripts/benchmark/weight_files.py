"""Edits and compares trainerd's weight files, with nothing but the standard library."""

import json
import math
import struct
from array import array
from pathlib import Path

# A tensor whose true gradient is zero, such as a bias before a batch norm, gets only rounding
# errors. So an update counts as at least this large in each value.
LEAST_UPDATE = 3e-4


def places_in(content: bytes) -> dict[str, slice]:
    """Says where each fp32 tensor lies in a safetensors file."""
    start = 8 + struct.unpack_from("<Q", content)[0]
    return {
        name: slice(*(start + offset for offset in entry["data_offsets"]))
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def read_tensors(path: Path) -> dict[str, "array[float]"]:
    content = path.read_bytes()
    return {name: array("f", content[place]) for name, place in places_in(content).items()}


def open_branches(source: Path, target: Path) -> None:
    """Copies weights, and raises the scales that start near 0 and keep gradients from a branch."""
    content = bytearray(source.read_bytes())
    for name, place in places_in(bytes(content)).items():
        values = array("f", content[place])
        if name.endswith((".weight", ".gamma")) and all(abs(value) < 1e-3 for value in values):
            content[place] = struct.pack("<f", 0.1) * len(values)
    target.write_bytes(content)


def worst_update(start: Path, expected: Path, got: Path) -> tuple[float, str]:
    """Returns the largest error of a tensor as a share of its expected update, and its name."""
    before, theirs = read_tensors(start), read_tensors(got)
    errors = []
    for name, wanted in read_tensors(expected).items():
        update = max(math.dist(wanted, before[name]), LEAST_UPDATE * math.sqrt(len(wanted)))
        error = math.dist(wanted, theirs[name]) / update
        errors.append((math.inf if math.isnan(error) else error, name))
    return max(errors)
