"""WebP, TIFF, BMP and GIF against Pillow, and what becomes of alpha and of 16 bits."""

import io
import re
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmark.shards import record, write_tar
from image_data import check, write
from image_files import (
    HEIGHT,
    WIDTH,
    bmp,
    picture,
    pixels,
    png_of_16_bits,
    run_length_bmp,
    saved,
    tiff,
)
from jobs import train

# The sheet shows this part of an image, unscaled.
MIDDLE = np.s_[:, (WIDTH - HEIGHT) // 2 : (WIDTH + HEIGHT) // 2]


def decoded(content, folder, **given):
    write(folder / "data/class/image.jpg", content)
    flags = {"data": "check", "data_dir": folder / "data", "sheet": folder / "sheet.png"}
    flags |= {"eval": True, "image_size": HEIGHT, "eval_crop_fraction": 1, "image_channels": 3}
    log = train(flags | {"crop": "none", "flip": False} | given).stderr
    assert not re.search("TIFF|JPEGLib|FreeImage", log)
    return np.asarray(Image.open(folder / "sheet.png").convert("RGB"), int)[2:-2, 2:-2]


def by_pillow(content, background=None):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    if background:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return np.asarray(image)[..., :3]


def turned(format, orientation, mode="RGB", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = picture(mode).transpose(Image.Transpose.TRANSPOSE) if orientation > 4 else picture(mode)
    return saved(image, format, exif=exif, **options)


def several(format, **options):
    return saved(picture(), format, save_all=True, append_images=[picture().rotate(90)], **options)


def gif_with_a_small_frame():
    content = saved(picture("P").crop((0, 0, 20, 10)), "GIF", transparency=0)
    frame = content.index(b"," + struct.pack("<4H", 0, 0, 20, 10))
    screen, corner = struct.pack("<2H", WIDTH, HEIGHT), struct.pack("<2H", 9, 5)
    return content[:6] + screen + content[10 : frame + 1] + corner + content[frame + 5 :]


def premultiplied():
    samples = pixels(4).astype(int)
    samples[..., :3] = samples[..., :3] * samples[..., 3:] // 255
    return tiff(samples.astype(np.uint8), tags={338: [1]})


WORDS = np.random.default_rng(0).integers(0, 2**16, (HEIGHT, WIDTH), np.uint16)
SPRITE = picture("RGBA").crop((8, 6, 30, 20)).crop((-8, -6, WIDTH - 8, HEIGHT - 6))

WITH_ALPHA = {
    "PNG RGBA": saved(picture("RGBA"), "PNG"),
    "PNG LA": saved(picture("LA"), "PNG"),
    "PNG with alpha in its palette": saved(picture("RGBA").quantize(), "PNG"),
    "PNG with a transparent grey": saved(picture("L"), "PNG", transparency=0),
    "PNG with a transparent colour": saved(picture(), "PNG", transparency=(255, 255, 255)),
    "WebP lossy with alpha": saved(picture("RGBA"), "WEBP"),
    "WebP lossless with alpha": saved(picture("RGBA"), "WEBP", lossless=True, exact=True),
    "WebP with a small frame": saved(SPRITE, "WEBP", save_all=True, append_images=[picture()]),
    "GIF transparent": saved(picture("P"), "GIF", transparency=0),
    "GIF with a small frame": gif_with_a_small_frame(),
    "TIFF RGBA": saved(picture("RGBA"), "TIFF"),
    "TIFF LA": saved(picture("LA"), "TIFF", compression="tiff_lzw"),
    "TIFF planar RGBA": tiff(pixels(4), planar=True),
    "TIFF premultiplied": premultiplied(),
    "BMP BGRA": bmp(pixels(4), 32, 3, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
    "BMP ABGR": bmp(pixels(4), 32, 3, masks=(0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
}
OPAQUE = {
    "WebP lossy": saved(picture(), "WEBP"),
    "WebP lossless": saved(picture(), "WEBP", lossless=True),
    "WebP animated": several("WEBP"),
    "WebP turned": turned("WEBP", 6),
    "GIF interlaced": saved(picture(), "GIF", interlace=True),
    "GIF grey": saved(picture("L"), "GIF", interlace=False),
    "GIF animated": several("GIF"),
    **{f"BMP {mode}": saved(picture(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
    "BMP top-down": bmp(pixels(), 24, height=-HEIGHT),
    "BMP with a long header": bmp(pixels(1), 8, 0, WORDS.tobytes()[:1024], masks=(0, 0, 0, 0)),
    "BMP RLE8": run_length_bmp(8),
    "BMP RLE4": run_length_bmp(4),
    "BMP top-down RLE": run_length_bmp(8, -HEIGHT),
    "BMP 555": bmp(WORDS, 16),
    "BMP 565": bmp(WORDS, 16, 3, masks=(0xF800, 0x7E0, 0x1F, 0)),
    **{f"TIFF {mode}": saved(picture(mode), "TIFF") for mode in ("1", "L", "P", "RGB", "CMYK")},
    **{
        f"TIFF {name}": saved(picture(), "TIFF", compression=name, strip_size=2200)
        for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    },
    "TIFF YCbCr JPEG": saved(picture("YCbCr"), "TIFF", compression="jpeg"),
    "TIFF fax": saved(picture("1"), "TIFF", compression="group4"),
    "TIFF white is zero": tiff(pixels(1), tags={262: [0]}),
    "TIFF tiled": tiff(pixels(), tile=16),
    "TIFF tiled planes": tiff(pixels(), tile=32, planar=True, order=">"),
    "TIFF with an unknown tag": tiff(pixels(), tags={65000: [1]}),
    "TIFF of several pages": several("TIFF"),
    "BigTIFF": saved(picture(), "TIFF", big_tiff=True),
    "TIFF turned": turned("TIFF", 8, compression="tiff_lzw"),
    "TIFF palette flipped": turned("TIFF", 3, "P"),
    "TIFF palette turned": turned("TIFF", 7, "P", compression="tiff_lzw"),
}


@pytest.mark.parametrize("kind", OPAQUE | WITH_ALPHA)
def test_pixels_are_pillows(tmp_path, kind):
    content = (OPAQUE | WITH_ALPHA)[kind]
    error = np.abs(decoded(content, tmp_path) - by_pillow(content)[MIDDLE])
    assert error.max() <= (1 if kind == "TIFF CMYK" else 0)


@pytest.mark.parametrize("kind", WITH_ALPHA)
def test_the_background_shows_through_transparent_pixels(tmp_path, kind):
    content = WITH_ALPHA[kind]
    expected = by_pillow(content, (250, 120, 10))[MIDDLE]
    assert (expected != by_pillow(content)[MIDDLE]).any()
    assert np.abs(decoded(content, tmp_path, background="250,120,10") - expected).max() <= 1


def test_one_channel_is_the_luma_of_the_blend(tmp_path):
    content = WITH_ALPHA["TIFF RGBA"]
    expected = np.asarray(Image.fromarray(by_pillow(content, "white")).convert("L"))[MIDDLE]
    ours = decoded(content, tmp_path, background="white", image_channels=1)
    assert np.abs(ours[..., 0] - expected).max() <= 1


DEEP_WRITERS = {
    "PNG": png_of_16_bits,
    "TIFF": tiff,
    "big-endian tiled TIFF": lambda samples: tiff(samples, tile=16, planar=True, order=">"),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("format", DEEP_WRITERS)
def test_sixteen_bits_are_scaled_from_their_range(tmp_path, format, channels):
    samples = pixels(channels, 4095)
    content = DEEP_WRITERS[format](samples)
    assert (decoded(content, tmp_path) == np.round(samples / 257)[MIDDLE]).all()
    expected = np.round((samples.clip(100, 3001) - 100.0) * 255 / 2901)
    assert (decoded(content, tmp_path, pixel_range="100,3001") == expected[MIDDLE]).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_the_range_leaves_alpha_alone(tmp_path, format):
    grey, alpha = pixels(1, 1000), pixels(2, 65535)[..., 1:]
    content = DEEP_WRITERS[format](np.concatenate([grey, alpha], -1))
    expected = grey / 1000 * 255 * (alpha / 65535) + 255 * (1 - alpha / 65535)
    ours = decoded(content, tmp_path, pixel_range="0,1000", background="white")
    assert np.abs(ours - expected[MIDDLE]).max() < 1.5


def test_the_flags_leave_other_images_alone(tmp_path):
    content = OPAQUE["TIFF RGB"]
    ours = decoded(content, tmp_path, pixel_range="0,100", background="white")
    assert (ours == pixels()[MIDDLE]).all()


def cut_tiff_strip(compression, mode):
    """The directory is whole, but the strip is said to be shorter than it is."""
    content = saved(picture(mode), "TIFF", compression=compression)
    (size,) = Image.open(io.BytesIO(content)).tag_v2[279]
    entry = struct.pack("<HHI", 279, 4, 1)
    return content.replace(entry + struct.pack("<I", size), entry + struct.pack("<I", size // 2))


def test_what_cannot_be_read_is_a_bad_record_with_its_reason(tmp_path):
    gif, huge = OPAQUE["GIF grey"], {256: [2**32 - 1], 257: [2**32 - 1]}
    canvas = OPAQUE["WebP animated"]
    cases = [
        (saved(picture("F"), "TIFF"), "32-bit floating-point numbers"),
        (tiff(pixels(1, 4095), tags={339: [2]}), "16-bit signed integers"),
        (tiff(pixels(5), tags={262: [1], 338: [0] * 4}), "with 5 bands"),
        (tiff(pixels(), tags={254: [1]}), "only a preview"),
        (tiff(pixels(), tags={259: [34712]}), "ompression"),
        (tiff(pixels(), tags={256: [60_000], 257: [60_000]}), "60000x60000 pixels, but the limit"),
        (tiff(pixels(), tags=huge), "TIFF|the limit"),
        (tiff(pixels(), tags={256: [2**21], 257: [1]}), "the limit for a side"),
        (tiff(pixels(), tile=48, tags={322: [2**14], 323: [2**14]}), "tiles of 16384x16384"),
        (OPAQUE["TIFF RGB"][:-100], "truncated TIFF"),
        (cut_tiff_strip("tiff_lzw", "RGB"), "truncated TIFF"),
        (cut_tiff_strip("jpeg", "YCbCr"), "truncated TIFF"),
        (cut_tiff_strip("group4", "1"), "truncated TIFF"),
        (OPAQUE["WebP lossy"][:-20], "WebP image that is damaged or truncated"),
        (canvas[:24] + b"\xff\x7f\0" * 2 + canvas[30:], "32768x32768 pixels, but the limit"),
        (gif[:-100], "truncated GIF"),
        (gif[:6] + b"\xff" * 4 + gif[10:], "65535x65535 pixels, but the limit"),
        (OPAQUE["BMP RGB"][:-100], "BMP whose data ends early"),
        (OPAQUE["BMP RLE8"][:-100], "BMP whose data ends early"),
        (bmp(b"\0\2\xff\0\0\3abc\0\0\1", 8, 1, bytes(8)), "BMP"),
        (bmp(pixels(), 24, width=-WIDTH), "negative width"),
        (bmp(pixels(), 24, compression=4), "unsupported compression"),
        (bmp(b"", 24, width=60_000, height=60_000), "60000x60000 pixels, but the limit"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "is a HEIF image. Convert it"),
        (b"BMW is a maker of cars and no image", "is neither a JPEG nor"),
    ]
    for number, (content, _) in enumerate(cases):
        write(tmp_path / f"data/class/{number:02}.tif", content)
    write(tmp_path / "data/class/whole.tif", OPAQUE["TIFF RGB"])
    flags = {"data": "check", "data_dir": tmp_path / "data", "sheet": tmp_path / "sheet.png"}
    result = train(flags | {"eval": True}, status=2)
    reasons = dict(re.findall(r"Bad: .*/(\d\d)\.tif (.*)", result.stdout))
    for number, (_, pattern) in enumerate(cases):
        assert re.search(pattern, reasons.get(f"{number:02}", "")), (number, reasons)
    assert all("trainerd" in line or ".tif" in line for line in result.stderr.splitlines())


FILES = {
    "webp": OPAQUE["WebP lossy"],
    "tif": OPAQUE["TIFF tiled"],
    "bmp": OPAQUE["BMP RLE8"],
    "gif": OPAQUE["GIF animated"],
}


def test_every_container_knows_the_formats_by_their_content(tmp_path):
    members = [(f"{name}/no extension", content) for name, content in FILES.items()]
    for name, content in members:
        write(tmp_path / "folders" / name, content)
    write_tar(tmp_path / "all.tar", members)
    examples = [{"image": content, "label": name.encode()} for name, content in FILES.items()]
    write(tmp_path / "all.tfrecord", b"".join(map(record, examples)))
    for place in ("folders", "all.tar", "all.tfrecord"):
        assert check(tmp_path / place)[0] == [(name, 1, 0) for name in sorted(FILES)]


def packed(folder, files, **flags):
    """What `data pack` prints, and the extension and content of each image, in the files' order."""
    for number, content in enumerate(files):
        write(folder / f"data/{number}/image.png", content)
    result = train(
        {"data": "pack", "data_dir": folder / "data", "output_dir": folder / "to"} | flags
    )
    with tarfile.open(folder / "to/train-000000.tar") as archive:
        members = [(item.name.split(".")[1], archive.extractfile(item).read()) for item in archive]
    return result, [image for _, image in sorted(zip(members[1::2], members[::2], strict=True))]


def test_packing_copies_each_format_under_its_own_extension_or_shrinks_it(tmp_path):
    assert packed(tmp_path / "copied", FILES.values())[1] == list(FILES.items())
    _, images = packed(tmp_path / "shrunk", FILES.values(), shorter_side=20)
    shapes = [(extension, by_pillow(content).shape) for extension, content in images]
    assert shapes == [("jpg", (20, 24, 3))] * 4


def test_packing_applies_the_flags_or_warns_of_what_is_lost(tmp_path):
    files = [WITH_ALPHA["PNG LA"], tiff(pixels(1, 255 * 4) // 4 * 4), FILES["gif"]]
    flags = {"background": "255,0,0", "pixel_range": "0,1020"}
    result, (blended, scaled, copied) = packed(tmp_path / "applied", files, **flags)
    assert np.abs(by_pillow(blended[1]) - by_pillow(files[0], "red").astype(int)).max() <= 1
    assert (by_pillow(scaled[1]) == pixels(1, 255 * 4) // 4).all()
    assert copied == ("gif", files[2])
    assert "Applied --background to 1 image" in result.stdout
    assert "Applied --pixel_range to 1 image" in result.stdout

    result, _ = packed(tmp_path / "shrunk", files, shorter_side=20)
    assert "1 image lost an alpha channel, so --background has no effect" in result.stderr
    assert "1 image lost 8 of 16 bits, so --pixel_range has no effect" in result.stderr
