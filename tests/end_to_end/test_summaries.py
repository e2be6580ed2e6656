"""The command line of mnist_with_summaries, as TensorBoard reads its events."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from idx_data import read_split
from jobs import contents, refusal_of, trainerd
from mirror import mirror


def events(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "images": 0, "scalars": 0}).Reload()


def accuracies(output):
    pairs = [
        re.fullmatch(r"Accuracy at step (\d+): (\d\.\d+)", line) for line in output.splitlines()
    ]
    return {int(pair[1]): float(pair[2]) for pair in pairs}


def test_it_prints_and_writes_what_the_original_does(data, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    words = [f"--log_dir={tmp_path}", "--learning_rate=0.01", "--batch_size=150", "--device=cpu"]
    output = trainerd(*words, "--max_steps=31", "--dropout=0.8", f"--data_dir={data}").stdout
    printed = accuracies(output)
    assert list(printed) == [0, 10, 20, 30] and printed[0] < 0.4 and printed[30] > 0.9

    train, test = events(tmp_path / "train"), events(tmp_path / "test")
    assert {e.step: e.value for e in test.Scalars("accuracy_1")} == pytest.approx(printed)
    assert [e.step for e in train.Scalars("cross_entropy_1")] == [i for i in range(31) if i % 10]
    assert train.Scalars("dropout/dropout_keep_probability")[0].value == pytest.approx(0.8)
    assert train.Tags() == test.Tags()
    assert [len(test.Tags()[kind]) for kind in ("scalars", "histograms", "images")] == [19, 8, 10]

    (folder,) = tmp_path.glob("run-*")
    weight = load_file(folder / "model.safetensors")["fc1.weight"]
    deviation = test.Scalars("layer1/weights/summaries/stddev_1")[-1].value
    assert deviation == pytest.approx(weight.std(), rel=1e-4)
    histogram = test.Histograms("layer1/weights/summaries/histogram")[-1].histogram_value
    below = np.searchsorted(np.sort(weight, axis=None), histogram.bucket_limit)
    assert np.abs(np.cumsum(histogram.bucket) - below).max() <= 2
    png = test.Images("input_reshape/input/image/3")[0].encoded_image_string
    assert (np.array(Image.open(io.BytesIO(png))) == read_split(data, "t10k")[0][3, ..., 0]).all()

    before = contents(tmp_path)
    output = trainerd(*words, "--fake_data", "True", "--max_steps", "15").stdout
    assert accuracies(output)[15] == 1
    assert before.items() < contents(tmp_path).items()


def test_it_fetches_mnist_if_need_be_and_reaches_96_percent(mnist, tmp_path):
    words = [f"--log_dir={tmp_path}/logs", "--learning_rate=0.01", "--batch_size=150"]
    with mirror({path.name: path.read_bytes() for path in mnist.iterdir()}) as (url, _):
        result = trainerd(
            *words, f"--mirror={url}", "--device=cpu", env={"TEST_TMPDIR": str(tmp_path)}
        )
    assert len(list(tmp_path.glob("tensorflow/mnist/input_data/*.gz"))) == 4
    assert accuracies(result.stdout)[990] >= 0.96


def test_its_flags_do_not_go_with_another_model():
    assert "--num_batches" in refusal_of("--model=lenet", "--max_steps=10")
