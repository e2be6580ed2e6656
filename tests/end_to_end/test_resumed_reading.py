"""A resumed run reads the data that it began with, or shows how the reading differs."""

import json
import shutil
import struct

import pytest
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import crc32c

import oracle
from idx_data import write_data_set
from image_data import as_folders, as_webdataset, make_splits, write
from jobs import checkpoint_steps, mpirun, only_error, refusal, train


@pytest.fixture
def begun(tmp_path):
    """The flags that extend a run on 16 training and 8 validation images."""
    data = as_folders(tmp_path / "data", make_splits(16, 8, side=8))
    flags = {"model": "mlp", "data_dir": data, "train_dir": tmp_path / "run", "batch_size": 8}
    train(flags | {"num_batches": 1})
    return flags | {"num_batches": 2}


def whole_refusal(flags):
    """The error with its further lines, which show the readings."""
    log = train(flags, status=2).stderr
    return log[log.index(only_error(log)) :]


def test_the_checkpoint_has_the_reading_and_the_data_may_move(begun, tmp_path):
    about = oracle.metadata(tmp_path / "run/checkpoints/step-000000001.safetensors")
    assert about["format_version"] == "1" and about["validation_data"].startswith("8 images")
    assert about["reading"].startswith("training: 16 images from")
    moved = begun["data_dir"].rename(tmp_path / "elsewhere")
    assert "with changes" not in train(begun | {"data_dir": moved}).stderr


def test_other_validation_data_is_refused_until_it_is_allowed(begun):
    next(begun["data_dir"].glob("val/*/*")).unlink()
    message = refusal(begun, mpirun(2))
    assert "the validation data was 8 images" in message and "is now 7 images" in message
    assert "the data was" not in message and "--allow_changes" in message
    assert "the validation data was 8" in train(begun | {"allow_changes": True}).stderr
    train(begun | {"num_batches": 3})

    shutil.rmtree(begun["data_dir"] / "val")
    assert "and is now none" in refusal(begun | {"num_batches": 4})


def test_other_validation_data_in_memory_is_refused(tmp_path):
    flags = {"model": "mlp", "data_dir": tmp_path / "data", "train_dir": tmp_path / "run"}
    write_data_set(tmp_path / "data", training=16, validation=8, side=4)
    train(flags | {"num_batches": 1, "batch_size": 8})
    write_data_set(tmp_path / "other", training=16, validation=9, side=4)
    for path in (tmp_path / "other").glob("t10k*"):
        shutil.copy(path, tmp_path / "data")
    assert "the validation data was 8 images" in refusal(flags | {"num_batches": 2})


def test_another_reading_is_shown_beside_the_first_and_flags_bring_that_back(begun):
    data = begun["data_dir"]
    paths = sorted(data.glob("train/*/*"))[::2]
    rows = [f"{path.relative_to(data)},{path.parent.name}\n" for path in paths]
    write(data / "train.csv", "".join(["path,label\n", *rows]))
    before, _, now = whole_refusal(begun).partition("Now it reads:")
    assert "The run read:\n    training: 16 images" in before and "train.csv" not in before
    assert "training: 8 images" in now and "train.csv" in now and "--train_data" in before
    outright = {"train_data": data / "train", "validation_data": data / "val"}
    assert "with changes" not in train(begun | outright).stderr
    assert checkpoint_steps(begun["train_dir"])[-1] == 2


def test_other_names_for_the_same_numbers_are_refused(tmp_path):
    data = as_webdataset(tmp_path / "data", make_splits(16, 8, side=8))
    names = write(tmp_path / "names.txt", "w\nx\ny\nz\n")
    flags = {"model": "mlp", "data_dir": data, "train_dir": tmp_path / "run", "batch_size": 8}
    train(flags | {"num_batches": 1, "class_names": names})
    write(names, "x\nw\ny\nz\n")
    assert "the classes were 'w', 'x', 'y', 'z' and are now 'x', 'w'," in refusal(flags)


def forget_the_reading(checkpoint):
    """Removes the keys that the first release did not write, and renews the header's checksum."""
    content = checkpoint.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, tensors = json.loads(content[8 : 8 + length]), bytearray(content[8 + length :])
    del header["__metadata__"]["reading"], header["__metadata__"]["validation_data"]
    text = content[:8] + json.dumps(header, separators=(",", ":")).encode().ljust(length)
    struct.pack_into("<I", tensors, header["checksums"]["data_offsets"][0], crc32c(text))
    checkpoint.write_bytes(text + tensors)


def test_a_checkpoint_with_no_reading_shows_its_count_and_its_classes(begun):
    data, run = begun["data_dir"], begun["train_dir"]
    forget_the_reading(run / "checkpoints/step-000000001.safetensors")
    extra = shutil.copy(next(data.glob("train/ant/*")), data / "train/ant/extra.jpg")
    message = whole_refusal(begun)
    assert "It read:\n    16 images" in message and "of the classes 'ant', 'bee'," in message
    assert "Now it reads:\n    training: 17 images" in message
    extra.unlink()
    (data / "val").rename(run.parent / "val")
    assert "had validation data and now has none" in refusal(begun)
    (run.parent / "val").rename(data / "val")
    assert "resuming from" in (log := train(begun).stderr) and "step-000000001" in log


def test_data_that_cannot_be_read_any_more_is_shown_with_the_first_reading(begun):
    shutil.rmtree(begun["data_dir"])
    assert "The run read:\n    training: 16 images" in whole_refusal(begun)
