"""Whatever bytes a file or a class has in its name, predict prints only harmless text."""

import csv
import io
import json
import os
import shutil
import unicodedata

import pytest

from jobs import train, trainerd

FILES = [b"\x1b]0;title\x07.jpg", b"\t=1+1.jpg", b"\x7f\xc2\x9b2J.jpg", b"\xe9.jpg", b"\xe8.jpg"]
CLASSES = ["a\x1b[2J", "b\x9b2J", "c\x7f", "é 猫"]


@pytest.fixture(scope="module")
def predict(photos, tmp_path_factory):
    top = tmp_path_factory.mktemp("names")
    train({"model": "mlp", "data_dir": photos, "train_dir": top / "run", "num_batches": 1})
    (top / "in").mkdir()
    for name in FILES:
        shutil.copy(next(photos.glob("val/*/*")), top / "in" / os.fsdecode(name))
    (top / "in" / os.fsdecode(b"bad\x1b[2J\xff.jpg")).write_text("no image")
    (top / "names").write_text("\n".join(CLASSES))
    words = ["predict", "run", "in", "--class_names=names", "--top=4"]
    return lambda format: trainerd(*words, f"--format={format}", cwd=top, status=2)


@pytest.mark.parametrize("format", ["table", "csv", "json", "logits"])
def test_no_control_character_or_stray_byte_is_printed(predict, format):
    result = predict(format)
    # The bytes of invalid UTF-8 arrive here as surrogates, whose category is Cs.
    text = result.stdout + result.stderr
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Cs")} == {"\n"}
    assert r"bad\x1b[2J\xff.jpg" in result.stderr


def test_names_stay_distinct_and_json_keeps_those_that_it_can_spell(predict):
    rows = [*csv.DictReader(io.StringIO(predict("csv").stdout))]
    assert len({row["file"] for row in rows}) == len(FILES)
    assert {r"a\x1b[2J", "é 猫"} < {row["class"] for row in rows}
    answers = [json.loads(line) for line in predict("json").stdout.split("\n")[:-1]]
    assert {row["class"] for row in answers[0]["top"]} == set(CLASSES)
    expected = {f"in/{name.decode(errors='backslashreplace')}" for name in FILES}
    assert {answer["file"] for answer in answers} == expected
