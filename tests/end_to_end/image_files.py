"""Writes the kinds of TIFF, BMP, PNG and JPEG that Pillow reads but cannot save."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 37, 45


def pixels(channels=3, most=255, height=HEIGHT, width=WIDTH):
    """Smooth waves with no symmetry. Every channel reaches 0 and `most`."""
    y, x = np.mgrid[:height, :width]
    waves = [0.5 + 0.7 * np.sin(x / (3 + c) + y / (9 - c)) for c in range(channels)]
    values = np.stack(waves, -1).clip(0, 1) * most
    return values.astype(np.uint8 if most < 256 else np.uint16)


def picture(mode="RGB"):
    if mode in ("RGBA", "LA"):
        return Image.fromarray(pixels(len(mode)))
    return Image.fromarray(pixels()).convert(mode)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(samples, tile=None, planar=False, order="<", tags=None):
    """A deflated TIFF of one strip or of square tiles. `tags` replace the usual ones."""
    height, width, bands = samples.shape
    samples = samples.astype(samples.dtype.newbyteorder(order))
    blocks = np.split(samples, bands, -1) if planar else [samples]
    if tile:
        padded = [np.pad(plane, [(0, tile), (0, tile), (0, 0)]) for plane in blocks]
        corners = list(itertools.product(range(0, height, tile), range(0, width, tile)))
        blocks = [plane[y : y + tile, x : x + tile] for plane in padded for y, x in corners]
    blocks = [zlib.compress(block.tobytes()) for block in blocks]
    sizes = [len(block) for block in blocks]
    offsets = list(itertools.accumulate([8, *sizes[:-1]]))
    entries = {256: [width], 257: [height], 258: [8 * samples.itemsize] * bands, 259: [8]}
    entries |= {262: [2 if bands >= 3 else 1], 277: [bands], 284: [2 if planar else 1]}
    entries |= {338: [2]} if bands in (2, 4) else {}
    if tile:
        entries |= {322: [tile], 323: [tile], 324: offsets, 325: sizes}
    else:
        entries |= {273: offsets, 279: sizes}
    body, directory = b"".join(blocks), []
    for tag, values in sorted((entries | (tags or {})).items()):
        kind, letter = (3, "H") if max(values) < 2**16 else (4, "I")
        packed = struct.pack(f"{order}{len(values)}{letter}", *values)
        if len(packed) > 4:
            body, packed = body + packed, struct.pack(f"{order}I", 8 + len(body))
        directory.append(struct.pack(f"{order}HHI4s", tag, kind, len(values), packed))
    header = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(directory)) + b"".join(directory) + bytes(4)


def bmp(data, bits, compression=0, palette=b"", masks=None, width=WIDTH, height=HEIGHT):
    """`data` is an array with the top row first, or else the pixels as they are stored."""
    if isinstance(data, np.ndarray):
        rows = [row.tobytes() for row in (data if height < 0 else data[::-1])]
        data = b"".join(row + bytes(-len(row) % 4) for row in rows)
    more = struct.pack("<4I", *masks).ljust(84, b"\0") if masks else b""
    fields = (40 + len(more), width, height, 1, bits, compression, len(data), 0, 0)
    info = struct.pack("<IiiHHIIiiII", *fields, len(palette) // 4, 0) + more + palette
    start = 14 + len(info)
    return struct.pack("<2sIII", b"BM", start + len(data), 0, start) + info + data


def run_length_bmp(bits, height=HEIGHT):
    indices = pixels(1, 15)[..., 0]
    palette = np.random.default_rng(0).bytes(4 * 16)
    data = b""
    for row in indices if height < 0 else indices[::-1]:
        for index, run in itertools.groupby(row):
            data += bytes([len(list(run)), index * (17 if bits == 4 else 1)])
        data += b"\0\0"
    return bmp(data + b"\0\1", bits, 1 if bits == 8 else 2, palette, height=height)


def png_of_16_bits(samples):
    def chunk(content):
        length, checksum = len(content) - 4, zlib.crc32(content)
        return struct.pack(">I", length) + content + struct.pack(">I", checksum)

    height, width, channels = samples.shape
    header = struct.pack(">IIBB3x", width, height, 16, [0, 4, 2, 6][channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def lossless_jpeg(samples, precision=8):
    """Each sample is predicted from its left neighbour. Like any such file, it has no AC table."""

    def segment(marker, content):
        return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content

    height, width, channels = samples.shape
    samples = samples.astype(int)
    differences = np.diff(samples, axis=1, prepend=0)
    differences[:, 0] = np.diff(samples[:, 0], axis=0, prepend=1 << precision - 1)
    codes = []
    for difference in differences.ravel().tolist():
        size = abs(difference).bit_length()
        value = difference if difference >= 0 else difference + (1 << size) - 1
        codes.append(f"{size << size | value:0{4 + size}b}")
    bits = "".join(codes)
    bits += "1" * (-len(bits) % 8)
    data = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    names = b"RGB"[:channels]
    frame = struct.pack(">BHHB", precision, height, width, channels)
    frame += b"".join(bytes([name, 0x11, 0]) for name in names)
    table = bytes([0, 0, 0, 0, 14, *[0] * 12, *range(14)])
    scan = bytes([channels]) + b"".join(bytes([name, 0]) for name in names) + b"\1\0\0"
    headers = segment(0xC3, frame) + segment(0xC4, table) + segment(0xDA, scan)
    return b"\xff\xd8" + headers + data + b"\xff\xd9"
