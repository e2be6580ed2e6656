"""Each mistake ends the whole job with status 2 and one message, before any training."""

import os
import re
import shutil

import pytest

from idx_data import read_idx, write_data_set, write_idx
from jobs import contents, metrics, mpirun, refusal, started, train


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"batch_sise": 8}, "Did you mean --batch_size?"),
        ({"model": "resnet_50"}, "Did you mean resnet50?"),
        ({"batch_size": "many"}, "--batch_size"),
        ({"num_epochs": 1, "num_batches": 1}, "not both"),
        ({"num_epochs": 0}, "must be above 0"),
        ({"data_dir": "nowhere"}, "{cwd}/nowhere does not exist"),
        ({"init_weights": "nothing"}, "{cwd}/nothing"),
        ({"train_dir": "/dev/null/run"}, "cannot write to the train folder /dev/null/run"),
        ({"eval": True}, "--eval needs"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_flags(job, tmp_path, flags, words):
    assert words.format(cwd=tmp_path) in refusal(job | flags, mpirun(3), cwd=tmp_path)
    assert os.listdir(tmp_path) == []


def with_label(path, sample, label):
    labels = read_idx(path)
    labels[sample] = label
    write_idx(path, labels)


DAMAGE = {
    "is truncated": ("train-images-idx3-ubyte", lambda path: os.truncate(path, 5000)),
    "HTML": ("t10k-images-idx3-ubyte", lambda path: path.write_text("<html>404</html>")),
    "202 labels": ("train-labels-idx1-ubyte", lambda path: write_idx(path, read_idx(path)[1:])),
    "200 of sample 7": ("train-labels-idx1-ubyte", lambda path: with_label(path, 7, 200)),
    "10 of sample 3": ("t10k-labels-idx1-ubyte", lambda path: with_label(path, 3, 10)),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damaged_data(job, tmp_path, words):
    name, spoil = DAMAGE[words]
    folder = shutil.copytree(job["data_dir"], tmp_path / "data")
    spoil(folder / name)
    message = refusal(job | {"data_dir": folder}, mpirun(2))
    assert words in message
    assert str(folder / name) in message


def test_data_that_one_rank_lacks_names_that_rank(job, tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "1").mkdir()
    (tmp_path / "0" / "data").symlink_to(job["data_dir"])
    in_own_folder = ["sh", "-c", 'cd "$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
    message = refusal(job | {"data_dir": "data"}, mpirun(2, *in_own_folder), cwd=tmp_path)
    assert "rank 1 on " in message
    assert f"{tmp_path}/1/data does not exist" in message


def test_a_train_folder_that_is_read_only(job):
    job["train_dir"].mkdir(0o555)
    as_mortal = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert "Permission denied" in refusal(job, as_mortal)


def test_a_train_folder_in_use(job):
    with started(job | {"num_epochs": 100_000}) as first:
        first.wait_for_step(1)
        assert f"in use by process {first.process.pid}" in refusal(job, mpirun(2))
        first.wait_for_step(metrics(job["train_dir"])[-1]["step"] + 1)


def test_a_train_folder_with_another_run_stays_as_it_is_unless_changes_are_allowed(job, tmp_path):
    train(job | {"num_batches": 2})
    before = contents(job["train_dir"])
    job["num_batches"] = 4
    other_data = write_data_set(tmp_path / "other", training=100, side=12)
    assert "--seed was 1234 and is now 5" in refusal(job | {"seed": 5}, mpirun(2))
    assert "--model was lenet and is now mlp" in refusal(job | {"model": "mlp"})
    assert "the data was 203 images" in refusal(job | {"data_dir": other_data})
    assert "at step 2 already" in refusal(job | {"num_batches": 1})
    assert "fc1.weight" in refusal(job | {"image_size": 28, "allow_changes": True})
    after = contents(job["train_dir"])
    assert {path.name for path in before | after if before.get(path) != after.get(path)} <= {
        ".lock"
    }

    result = train(job | {"seed": 5, "data_dir": other_data, "allow_changes": True})
    assert "resuming with changes" in result.stderr
    assert metrics(job["train_dir"], "done")[-1]["step"] == 4


def test_a_job_too_large_for_the_machine():
    message = refusal({"model": "vgg16", "batch_size": 100_000}, mpirun(2))
    assert re.search(r"needs [\d.]+ TiB .*only [\d.]+ [GM]iB .*--batch_size=\d+ would fit", message)
