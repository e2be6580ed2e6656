"""Writes shards as other programs do, with no help from trainerd."""

import io
import struct
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c


def varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def example(features: Mapping[str, bytes | int]) -> bytes:
    """Encodes a tf.Example."""

    def feature(value: bytes | int) -> bytes:
        if isinstance(value, int):
            return field(3, field(1, varint(value)))
        return field(1, field(1, value))

    entries = (field(1, key.encode()) + field(2, feature(value)) for key, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def checked(content: bytes) -> bytes:
    return content + struct.pack("<I", masked_crc32c(content))


def record(features: Mapping[str, bytes | int]) -> bytes:
    """Encodes one record of a TFRecord file."""
    payload = example(features)
    return checked(struct.pack("<Q", len(payload))) + checked(payload)


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_webdataset(path: Path, samples: Iterable[tuple[bytes, int]]) -> None:
    members = (
        (f"{number:06}.{extension}", content)
        for number, (image, label) in enumerate(samples)
        for extension, content in (("cls", b"%d" % label), ("jpg", image))
    )
    write_tar(path, members)
