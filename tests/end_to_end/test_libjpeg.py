"""JPEGs under libjpeg-turbo 3, and under a libjpeg that our Huffman decoder does not fit."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from image_data import write
from image_files import lossless_jpeg, saved
from jobs import ONE_HOST, ROOT, train

NOISE = np.random.default_rng(0).integers(0, 256, (100, 120, 3), np.uint8)
BASELINE = saved(Image.fromarray(NOISE), "JPEG", quality=95)
OTHER_LIBJPEG = ROOT / "build/tests/libother_libjpeg.so"


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    """Decodes with our sources and the libjpeg-turbo 3 that conda installs for Pillow."""
    prefix, folder = Path(sys.prefix), tmp_path_factory.mktemp("turbo")
    config = prefix / "include/jconfig.h"
    if not config.exists() or not re.search(r"TURBO_VERSION +3\.", config.read_text()):
        pytest.skip("it takes libjpeg-turbo 3, from scripts/env/python.yml")
    for name in ("jconfig.h", "jerror.h", "jmorecfg.h", "jpeglib.h"):
        (folder / name).symlink_to(prefix / "include" / name)
    (folder / "libjpeg.so.8").symlink_to(prefix / "lib/libjpeg.so.8")
    sources = [f"data/image/{name}.cpp" for name in ("huffman", "jpeg", "raster")]
    sources.append("tests/end_to_end/jpeg_decoder.cpp")
    write(folder / "all.cpp", "".join(f'#include "{source}"\n' for source in sources))
    compiler = f"{os.environ.get('CXX', 'g++')} $CPPFLAGS $LDFLAGS"
    options = "-std=c++20 all.cpp libjpeg.so.8 -lfmt -Wl,-rpath,'$ORIGIN' -o decoder"
    subprocess.run(["sh", "-c", f'{compiler} -I. -I"$0" {options}', ROOT], cwd=folder, check=True)

    def run(content, channels=3):
        words = [folder / "decoder", write(folder / "image.jpg", content), str(channels)]
        result = subprocess.run(words, capture_output=True)
        assert result.returncode in (0, 2), result
        return result.stdout, result.stderr.decode()

    return run


def test_our_huffman_decoder_fits_libjpeg_turbo_3(decode):
    expected = np.asarray(Image.open(io.BytesIO(BASELINE)))[40:, 40:]
    assert len(BASELINE) > 8192
    assert decode(BASELINE) == (expected.tobytes(), "builtin")


def test_libjpeg_turbo_3_decodes_lossless_files(decode):
    grey = NOISE[..., :1]
    assert len(lossless_jpeg(grey)) > 8192
    assert decode(lossless_jpeg(NOISE))[0] == NOISE[40:, 40:].tobytes()
    assert decode(lossless_jpeg(grey), 1)[0] == grey[40:, 40:].tobytes()
    assert decode(lossless_jpeg(grey))[0] == grey[40:, 40:].repeat(3, -1).tobytes()
    assert "ends early" in decode(lossless_jpeg(grey)[:-3000])[1]


def with_precision(bits):
    frame = BASELINE.index(b"\xff\xc0")
    return BASELINE[:frame] + b"\xff\xc1\0\x11" + bytes([bits]) + BASELINE[frame + 5 :]


def test_libjpeg_turbo_3_makes_bad_records_of_other_precisions_and_missing_tables(decode):
    assert "12 bits per sample" in decode(with_precision(12))[1]
    for bits in (4, 12):
        assert f"{bits} bits per sample" in decode(lossless_jpeg(NOISE >> 4, bits))[1]
    scan = BASELINE.index(b"\xff\xda")
    assert "damaged JPEG" in decode(BASELINE[: scan + 6] + b"\x03" + BASELINE[scan + 7 :])[1]


def check_flags(folder, files):
    for name, content in files.items():
        write(folder / f"data/class/{name}.jpg", content)
    return {"data": "check", "eval": True, "data_dir": folder / "data", "sheet": folder / "to.png"}


def test_this_build_reads_unusual_files_or_says_why_not(tmp_path):
    files = {"lossless": lossless_jpeg(NOISE), "deep": with_precision(12), "plain": BASELINE}
    output = train(check_flags(tmp_path, files), status=2).stdout
    assert "deep.jpg is a JPEG of 12 bits per sample" in output
    assert "lossless.jpg" not in output or "lossless.jpg is a lossless JPEG, which takes" in output


def test_a_libjpeg_that_our_huffman_decoder_does_not_fit_decodes_alone(tmp_path):
    flags = check_flags(tmp_path, {"plain": BASELINE})
    train(flags)
    expected = flags["sheet"].read_bytes()
    assert OTHER_LIBJPEG.exists()
    train(flags, env=ONE_HOST | {"LD_PRELOAD": str(OTHER_LIBJPEG)})
    assert flags["sheet"].read_bytes() == expected
