"""Writes a folder of sound inputs for each fuzz target, below the folder that is named."""

import gzip
import io
import struct
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.shards import example, field, record, write_tar

ROOT = Path(__file__).parents[2]


def encoded(mode="RGB", format="JPEG", **options):
    pixels = np.random.default_rng(0).integers(0, 255, (20, 70, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **{"quality": 30} | options)
    return file.getvalue()


def frame(kind, payload=bytes(64), more=b""):
    header = bytes([8, kind]) + more
    return struct.pack("<II", len(header), len(payload)) + header + payload


def main(top):
    exif = Image.Exif()
    exif[0x0112] = 6
    features = {"image/encoded": b"\xff\xd8\xffx", "image/class/label": 3, "image/class/text": b"a"}
    top.mkdir(parents=True, exist_ok=True)
    members = [("a/1.jpg", b"\xff\xd8\xffx"), ("a/1.cls", b"1"), ("é/2.json", b'{"label": 2}')]
    write_tar(top / "tar", members)
    tar = (top / "tar").read_bytes()[:5120]
    header = b'{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},"__metadata__":{"b":"c"}}'
    idx = struct.pack(">HBB2I", 0, 8, 2, 2, 2) + b"abcd"
    seeds = {
        "shard": [tar, gzip.compress(tar, mtime=0) * 2, record(features) * 3, b"\1" * 2 * 3073],
        "example": [example(features), example({"image": b"x", "label": b"cat"})],
        "index": [field(1, b"key") + field(3, field(2, b"cat")) + field(4, bytes(32))],
        "image": [
            encoded(optimize=True, exif=exif),
            encoded(subsampling=0, restart_marker_blocks=2),
            encoded(progressive=True),
            encoded("CMYK"),
            encoded("L"),
            encoded("P", "PNG"),
        ],
        "table": [b'Title\r\nPath;Label\r\n"a.jpg";"c""t"\r\n', b"a.jpg 1\nb.jpg 2\n", b"n01\n\n"],
        "frames": [
            b"".join(frame(kind) * 2 for kind in (1, 2, 3, 4, 5, 0)),
            frame(6) + frame(6, b"\0", b"\x28\1") + frame(8, more=field(6, bytes(96))) + frame(7),
        ],
        "idx": [idx, gzip.compress(idx, mtime=0)],
        "safetensors": [struct.pack("<Q", len(header)) + header + bytes(4)],
        "model": [(ROOT / "recipes/small-resnet.pbtxt").read_bytes()],
        "paddle": [(ROOT / "tests/samples/paddle-config.txt").read_bytes()],
        "flagfile": [b"# a\r\n--model = lenet\n", "--seed 1\n".encode("utf-16")],
    }
    for target, inputs in seeds.items():
        (top / target).mkdir()
        for number, content in enumerate(inputs):
            (top / target / str(number)).write_bytes(content)


main(Path(sys.argv[1]))
