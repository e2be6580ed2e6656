"""Writes a folder of sound inputs for each fuzz target, below the folder that is named."""

import gzip
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmark.shards import example, field, record, write_tar

ROOT = Path(__file__).parents[2]


def encoded(mode="RGB", format="JPEG", **options):
    pixels = np.random.default_rng(0).integers(0, 255, (20, 70, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **{"quality": 30} | options)
    return file.getvalue()


def other_images():
    sys.path.append(str(ROOT / "tests/end_to_end"))
    from image_files import bmp, picture, pixels, png_of_16_bits, run_length_bmp, saved, tiff

    deep = pixels(4, 4095, 9, 20)
    return [
        encoded("RGBA", "WEBP"),
        encoded("P", "GIF", transparency=0),
        saved(picture("1"), "TIFF", compression="group4"),
        encoded("YCbCr", "TIFF", compression="jpeg"),
        tiff(deep, tile=16, planar=True),
        png_of_16_bits(deep),
        run_length_bmp(4),
        run_length_bmp(8),
        bmp(pixels(4, 255, 3, 5), 32, 3, masks=(0xFF, 0xFF00, 0xFF0000, 0), width=5, height=-3),
    ]


def frame(kind, payload=bytes(64), more=b""):
    header = bytes([8, kind]) + more
    return struct.pack("<II", len(header), len(payload)) + header + payload


def pickled(content, **options):
    file = io.BytesIO()
    torch.save(content, file, **options)
    return file.getvalue()


def state_dicts():
    """Both of torch.save's formats, with views, nesting and the names of other libraries."""
    values = torch.arange(24.0).reshape(1, 6, 4)
    vit = {
        "embeddings.cls_token": values[:, :1],
        "embeddings.register_tokens": values[:, 1::2].half(),
        "embeddings.position_embeddings": torch.nn.Parameter(values),
    }
    for part in ("query", "key", "value"):
        vit[f"encoder.layer.0.attention.attention.{part}.weight"] = values[0].T
    norm = {"epoch": 3, "model": torch.nn.BatchNorm1d(2).state_dict(prefix="module.")}
    legacy = {"_use_new_zipfile_serialization": False}
    return [
        pickled(norm),
        pickled(norm, **legacy),
        pickled(vit, **legacy),
        pickled({"features.1.0.block.0.0.weight": values[None]}, pickle_protocol=4, **legacy),
    ]


def repositories():
    """A config on one line, and that of its preprocessor on the next."""
    timm = {"architecture": "resnet18", "model_args": {"img_size": 8}, "label_names": ["a", "b"]}
    timm["pretrained_cfg"] = {"input_size": [3, 8, 8], "mean": [0.5], "crop_pct": 0.9}
    bit = {"size": {"shortest_edge": 9}, "crop_size": [8, 8], "rescale_factor": 0.1, "resample": 3}
    pairs = [
        (timm, {}),
        ({"model_type": "dinov2", "hidden_size": 768, "id2label": {"0": "a"}}, bit),
        ({"model_type": "resnet", "depths": [3, 4, 6, 3]}, {"size": 8, "image_std": [1, 2, 3]}),
        ({"model_type": "convnext"}, {"image_processor_type": "ViTImageProcessor"}),
    ]
    return ["\n".join(map(json.dumps, pair)).encode() for pair in pairs]


def onnx_models():
    """Few changes of bytes leave a message that parses, so these include changed graphs."""
    sys.path.append(str(ROOT / "tests/end_to_end"))
    from onnx_graphs import mutants, small_models

    sound = small_models()
    return [model.SerializeToString() for model in (*sound, *mutants(sound, 200))]


def main(top):
    exif = Image.Exif()
    exif[0x0112] = 6
    features = {"image/encoded": b"\xff\xd8\xffx", "image/class/label": 3, "image/class/text": b"a"}
    top.mkdir(parents=True, exist_ok=True)
    members = [("a/1.jpg", b"\xff\xd8\xffx"), ("a/1.cls", b"1"), ("é/2.json", b'{"label": 2}')]
    dotted = [(f"s.{n}.{end}", b"\xff\xd8\xff%d" % n) for n in (1, 2) for end in ("in.jpg", "cls")]
    write_tar(top / "dotted", [*dotted, ("a/test/1.png", b"x"), ("b/train/1.png", b"x")])
    write_tar(top / "tar", members)
    tar = (top / "tar").read_bytes()[:5120]
    header = b'{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},"__metadata__":{"b":"c"}}'
    idx = struct.pack(">HBB2I", 0, 8, 2, 2, 2) + b"abcd"
    seeds = {
        "shard": [
            tar,
            (top / "dotted").read_bytes()[:7168],
            gzip.compress(tar, mtime=0) * 2,
            record(features) * 3,
            b"\1" * 2 * 3073,
        ],
        "example": [example(features), example({"image": b"x", "label": b"cat"})],
        "index": [field(1, b"key") + field(3, field(2, b"cat")) + field(4, bytes(32))],
        "image": [
            encoded(optimize=True, exif=exif),
            encoded(subsampling=0, restart_marker_blocks=2),
            encoded(progressive=True),
            encoded("CMYK"),
            encoded("L"),
            encoded("P", "PNG"),
            *other_images(),
        ],
        "table": [
            b'Title\r\nPath;Label\r\n"a.jpg";"c""t"\r\n',
            b"a.jpg 1\nb.jpg 2\n",
            b"n01\n\n",
            b"id,cat,dog,is_valid\na,0,1,True\n/old/A.JPG,1.0,0,False\n",
            b'{"file_name": "a.jpg", "label": "cat", "split": "val"}\n{"label": [1, 2]}\n',
        ],
        "frames": [
            b"".join(frame(kind) * 2 for kind in (1, 2, 3, 4, 5, 0)),
            frame(6) + frame(6, b"\0", b"\x28\1") + frame(8, more=field(6, bytes(96))) + frame(7),
        ],
        "idx": [idx, gzip.compress(idx, mtime=0)],
        "safetensors": [struct.pack("<Q", len(header)) + header + bytes(4)],
        "weights": state_dicts(),
        "repository": repositories(),
        "model": [path.read_bytes() for path in sorted(ROOT.glob("tests/samples/model-v*.pbtxt"))],
        "onnx": onnx_models(),
        "paddle": [(ROOT / "tests/samples/paddle-config.txt").read_bytes()],
        "flagfile": [b"# a\r\n--model = lenet\n", "--seed 1\n".encode("utf-16")],
    }
    for target, inputs in seeds.items():
        (top / target).mkdir()
        for number, content in enumerate(inputs):
            (top / target / str(number)).write_bytes(content)


main(Path(sys.argv[1]))
