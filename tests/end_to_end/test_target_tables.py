"""The forms in which tables give tags and measurements, and what is wrong in some of them."""

import json
import tarfile

import pytest

from image_data import encoded, write
from jobs import refusal, train, trainerd
from target_data import (
    COLUMNS,
    TAGS,
    as_csv,
    make_target_samples,
    write_table,
    write_tags,
    write_values,
)

SAMPLES = make_target_samples(training=24, validation=8)
TAGGED = [sample for sample in SAMPLES if sample.tags]
QUICK = {"model": "mlp", "num_batches": 1}


def targets_as_read(folder, scratch, **flags):
    """A pack keeps each image's bytes, so it shows which targets each image was given."""
    log = train({"data": "pack", "data_dir": folder, "output_dir": scratch / "pack"} | flags).stderr
    names = {encoded(sample.pixels, "PNG"): sample.name for sample in SAMPLES}
    targets = {}
    for path in (scratch / "pack").glob("*.tar"):
        with tarfile.open(path) as shard:
            contents = [shard.extractfile(member).read() for member in shard]
        pairs = zip(contents[::2], contents[1::2], strict=True)
        targets |= {names[image]: json.loads(text) for image, text in pairs}
    return targets, log


TAG_FORMS = {
    "bars": (["tags"], lambda one: [["|".join(one.tags)]]),
    "beside remarks": (["Tags", "remarks"], lambda one: [["|".join(one.tags), one.patient]]),
    "commas": (["labels"], lambda one: [[", ".join(one.tags)]]),
    "semicolons": (["tags"], lambda one: [[";".join(one.tags)]]),
    "a Python list": (["tags"], lambda one: [[str(one.tags)]]),
    "a NumPy array": (["tags"], lambda one: [[str(one.tags).replace(",", "")]]),
    "a tuple": (["tags"], lambda one: [[str(tuple(one.tags))]]),
    "a set": (["tags"], lambda one: [[str(set(one.tags))]]),
    "a JSON list": (["tags"], lambda one: [[json.dumps(one.tags)]]),
    "a row for each": (["label"], lambda one: [[tag] for tag in one.tags] or [[""]]),
    "columns": (TAGS, lambda one: [one.marks]),
    "columns of words": (TAGS, lambda one: [[bool(mark) for mark in one.marks]]),
}


@pytest.mark.parametrize("form", TAG_FORMS)
def test_every_form_of_tags_reads_the_same(form, tmp_path):
    folder = write_table(tmp_path / "data", SAMPLES, *TAG_FORMS[form])
    targets, _ = targets_as_read(folder, tmp_path, task="multilabel")
    assert targets == {sample.name: sample.tags for sample in SAMPLES}


def test_spaces_separate_tags_only_where_nothing_else_does_and_the_run_says_so(tmp_path):
    folder = write_table(tmp_path / "data", SAMPLES, ["tags"], lambda one: [[" ".join(one.tags)]])
    log = train(QUICK | {"data_dir": folder, "task": "multilabel"}).stderr
    assert "with spaces between the tags" in log and "with 4 tags" in log
    assert "the tags are 'blue', 'green', 'red', 'sea'" in log
    assert "with no tag, which count as having none" in log


def test_json_lines_give_tags(tmp_path):
    folder = write_tags(tmp_path / "data", SAMPLES)
    (folder / "labels.csv").unlink()
    lines = [json.dumps({"file_name": one.name, "labels": one.tags}) for one in SAMPLES]
    write(folder / "metadata.jsonl", "\n".join(lines))
    targets, _ = targets_as_read(folder, tmp_path, task="multilabel")
    assert targets == {sample.name: sample.tags for sample in SAMPLES}


@pytest.mark.parametrize("delimiter", [";", ",", "\t"])
def test_decimal_commas_read_as_points(delimiter, tmp_path):
    def cells(one):
        return [[str(value).replace(".", ",") for value in one.values]]

    folder = write_table(tmp_path / "data", SAMPLES, COLUMNS, cells, delimiter=delimiter)
    targets, _ = targets_as_read(folder, tmp_path, task="regression", label_column="tilt,weight")
    assert targets == {sample.name: sample.values[::-1] for sample in SAMPLES}


@pytest.mark.parametrize(("thousands", "decimals"), [",.", ".,", "\u00a0,", "'."])
def test_numbers_read_as_a_spreadsheet_shows_them(thousands, decimals, tmp_path):
    marks = str.maketrans({",": thousands, ".": decimals, "-": "\u2212"})

    def cells(one):
        return [[f"{value:,}".translate(marks) for value in one.values]]

    folder = write_table(tmp_path / "data", SAMPLES, COLUMNS, cells)
    targets, _ = targets_as_read(folder, tmp_path, task="regression", label_column="weight,tilt")
    assert targets == {sample.name: sample.values for sample in SAMPLES}


@pytest.mark.parametrize(
    "cells",
    [("1,250", "980"), ("\u22121,250", "980"), ("1,250", "1,250,000"), ("1.250", "1.250,5")],
)
def test_a_separator_that_could_mark_thousands_is_refused(cells, tmp_path):
    write_table(tmp_path, SAMPLES, ["price"], lambda one: [[cells[one.marks[0]]]])
    message = refusal(QUICK | {"data_dir": tmp_path, "task": "regression"})
    assert "could mark the decimals or the thousands" in message


@pytest.mark.parametrize("grouped", ["1,450", "1.450"])
def test_semicolons_do_not_make_decimals_of_thousands(grouped, tmp_path):
    cells = [grouped, "876"]
    write_table(tmp_path, SAMPLES, ["price"], lambda one: [[cells[one.marks[0]]]], delimiter=";")
    assert f"such as {grouped} in" in refusal(QUICK | {"data_dir": tmp_path, "task": "regression"})


def test_file_names_can_hold_the_measurement(tmp_path):
    for index, sample in enumerate(SAMPLES):
        write(tmp_path / f"data/{index - 3}_face.png", encoded(sample.pixels, "PNG"))
    flags = {"task": "regression", "label_from": "^(-?[0-9]+)_"}
    targets, _ = targets_as_read(tmp_path / "data", tmp_path, **flags)
    assert targets == {sample.name: [index - 3] for index, sample in enumerate(SAMPLES)}


def test_a_bad_target_is_a_bad_record_with_its_line(tmp_path):
    faults = {2: "", 5: "heavy", 7: "inf", 8: "nan", 11: "1e999"}

    def cells(one):
        return [[faults.get(SAMPLES.index(one), one.values[0]), one.values[1]]]

    write_table(tmp_path, SAMPLES, COLUMNS, cells)
    flags = QUICK | {"data_dir": tmp_path, "task": "regression", "label_column": "weight,tilt"}
    log = train(flags).stderr
    assert "at line 4 has no value in the column 'weight'" in log
    for index, text in list(faults.items())[1:]:
        assert f"line {index + 2} has '{text}' in the column 'weight', which is not a finite" in log
    assert "19 training images" in log and "skipped 5 bad records" in log
    assert "5 bad records" in refusal_after_start(flags | {"max_bad_records": 4})


def refusal_after_start(flags):
    return train(flags, status=2).stderr.splitlines()[-1]


def test_a_mark_that_is_not_0_or_1_is_a_bad_record(tmp_path):
    write_table(
        tmp_path, SAMPLES, TAGS, lambda one: [[2, 0, 1] if one is SAMPLES[1] else one.marks]
    )
    log = train(QUICK | {"data_dir": tmp_path, "task": "multilabel"}).stderr
    assert "line 3 has '2' in the column 'green', which is not 0 or 1" in log


def test_a_tag_that_only_the_validation_has_is_named(tmp_path):
    def cells(one):
        return [["|".join(one.tags + ["violet"] * (one is SAMPLES[-1]))]]

    write_table(tmp_path, SAMPLES, ["tags"], cells)
    log = train(QUICK | {"data_dir": tmp_path, "task": "multilabel"}).stderr
    assert "warning: the training split lacks 1 tag of the data" in log and "'violet'" in log


def test_a_constant_column_is_refused(tmp_path):
    write_table(tmp_path, SAMPLES, ["size_mm"], lambda _: [[0.1]])
    assert "is 0.1 for every" in refusal(QUICK | {"data_dir": tmp_path, "task": "regression"})


def test_without_the_flag_a_refusal_names_the_task(tmp_path):
    flags = QUICK | {"data_dir": write_tags(tmp_path / "tags", TAGGED)}
    assert "give --task=multilabel" in refusal(flags)
    flags = QUICK | {"data_dir": write_values(tmp_path / "values", SAMPLES)}
    assert "give --task=regression" in refusal(flags | {"label_column": "weight"})
    assert "several with commas" in refusal(flags | {"task": "regression"})


def test_a_changed_value_is_other_data_to_a_resumed_run(tmp_path):
    folder = write_values(tmp_path / "data", SAMPLES)
    flags = QUICK | {"data_dir": folder, "task": "regression", "label_column": "weight"}
    train(flags | {"train_dir": tmp_path / "run"})
    rows = [[one.name, one.split, one.values[0] * 10] for one in SAMPLES]
    write(folder / "labels.csv", as_csv([["path", "split", "weight"], *rows]))
    assert "other data" in refusal({"train_dir": tmp_path / "run", "num_batches": 2})


def test_data_check_counts_each_tag(tmp_path):
    folder = write_tags(tmp_path / "data", SAMPLES)
    output = trainerd("data", "check", folder, "--task=multilabel", cwd=tmp_path).stdout
    counts = [sum("red" in one.tags for one in part) for part in (SAMPLES[:24], SAMPLES[24:])]
    assert f"{counts[0]:>8}  {counts[1]:>10}  red" in output and "24 images" in output
