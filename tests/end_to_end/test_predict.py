"""`predict` and `export`, against ONNX Runtime and torchvision."""

import csv
import io
import json
import shutil
import signal

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

import oracle
from image_data import NAMES, as_folders, make_splits
from jobs import ROOT, metrics, only_error, predictions, refusal_of, started, train, trainerd


def trained(folder, data, model, **flags):
    flags = {
        "batch_size": 8,
        "num_batches": 12,
        "optimizer": "adam",
        "init_learning_rate": 1e-4,
    } | flags
    train({"model": model, "data_dir": data, "train_dir": folder} | flags)
    return folder


def scores_and_pixels(folder, images):
    answers = predictions(folder, images, top=len(NAMES))
    scores = [
        [row["score"] for row in sorted(top, key=lambda row: row["label"])]
        for top in answers.values()
    ]
    return np.array(scores), np.stack([np.array(Image.open(path)) for path in answers])


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"), photos, "lenet", num_batches=12)


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ("mlp", 8),
        ("small_vgg", 9),
        ("googlenet", 34),
        ("mobilenet", 32),
        ("resnet18_v2", 33),
        ("resnet20", 16),
        (ROOT / "tests/samples/model-v1.pbtxt", 12),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [("alexnet", 67), ("overfeat", 55), ("inception3", 75), ("inception4", 75)]
        ),
    ],
)
def test_onnx_runtime_reproduces_the_scores(tmp_path, model, side):
    data = as_folders(tmp_path / "data", make_splits(16, 5, side=side, format="PNG"))
    folder = trained(
        tmp_path / "run",
        data,
        model,
        image_size=side,
        eval_crop_fraction=1,
        input_mean="0.4,0.5,0.6",
        input_std=0.25,
    )
    ours, pixels = scores_and_pixels(folder, data / "val")
    trainerd("export", folder, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 5):
        (theirs,) = session.run(["scores"], {"images": pixels[:count]})
        assert theirs == pytest.approx(ours[:count], rel=2e-4, abs=1e-7)
    assert np.ptp(ours, axis=0).max() > 1e-3, "the images make a difference"
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["class_names"]) == NAMES and f"{side}x{side}" in about["preprocessing"]


def test_torchvision_reproduces_the_scores(tmp_path):
    data = as_folders(tmp_path / "data", make_splits(16, 5, side=32, format="PNG"))
    folder = trained(tmp_path / "run", data, "resnet18")
    ours, pixels = scores_and_pixels(folder, data / "val")
    trainerd("export", folder, path := tmp_path / "weights.safetensors")
    net = torchvision.models.resnet18(num_classes=len(NAMES)).eval()
    net.load_state_dict(load_file(path))
    scaling = json.loads(oracle.metadata(path)["input_scaling"])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) * scaling["scale"] + scaling["offset"]
    assert net(images).softmax(1).detach().numpy() == pytest.approx(ours, rel=2e-4, abs=1e-7)


def test_it_agrees_with_the_validation(run, photos):
    answers = predictions(run, photos / "val", top=len(NAMES))
    right = [
        row for path, top in answers.items() for row in top if row["class"] == path.parent.name
    ]
    loss = -np.log([row["score"] for row in right]).mean()
    assert loss == pytest.approx(metrics(run, "eval")[-1]["loss"], rel=1e-4)


def test_names_stay_text_in_csv_and_the_table(run, photos, tmp_path):
    names = ["=cmd|x", 'a "b", c', "@sum", "é\x1b[2J"]
    (tmp_path / "names").write_text("\ufeff" + "\r\n".join(names) + "\r\n\r\n", newline="")
    shutil.copy(next(photos.glob("val/*/*")), tmp_path / "+1,\n2.jpg")
    words = ["predict", run, "+1,\n2.jpg", "--top=9", "--class_names=names"]
    rows = list(csv.DictReader(io.StringIO(trainerd(*words, "--format=csv", cwd=tmp_path).stdout)))
    assert {row["file"] for row in rows} == {r"'+1,\x0a2.jpg"}
    assert {row["class"] for row in rows} == {"'=cmd|x", names[1], "'@sum", r"é\x1b[2J"}
    table = trainerd(*words, cwd=tmp_path).stdout
    assert len(table.splitlines()) == 5 and "\x1b" not in table


def test_a_bad_image_is_named_and_the_rest_are_answered(run, photos, tmp_path):
    shutil.copytree(photos / "val/ant", tmp_path / "in")
    (tmp_path / "in/0001.jpg").write_text("<html>")
    (tmp_path / "in/notes.txt").write_text("no image")
    result = trainerd("predict", run, tmp_path / "in", "--top=1", status=2)
    assert len(result.stdout.splitlines()) == 7 and "in/0001.jpg" in result.stderr
    assert "1 of the 7 images" in only_error(result.stderr)
    assert "nowhere" in refusal_of("predict", run, tmp_path / "nowhere")


def test_a_running_or_killed_job_gives_its_latest_and_its_best(photos, tmp_path):
    folder = tmp_path / "run"
    flags = {"model": "mlp", "data_dir": photos, "train_dir": folder, "batch_size": 8}
    endless = {"num_batches": 10**6, "save_model_steps": 5, "max_ckpts_to_keep": 1}
    # The validations end early, so that the best weights cannot also be the latest.
    with started(flags | endless | {"eval_during_training_at_specified_epochs": "1,2"}) as job:
        job.wait_for_step(100)
        for _ in range(10):
            assert len(predictions(folder, photos / "val")) == 28
        job.process.send_signal(signal.SIGKILL)
        job.wait()
    best = predictions(folder, photos / "val", "--checkpoint=best")
    assert best == predictions(folder / "best.safetensors", photos / "val")
    assert best != predictions(folder, photos / "val")
    trainerd("export", folder, tmp_path / "best.onnx", "--checkpoint=best")
    for path in folder.glob("checkpoints/step-*"):
        path.unlink()
    train(flags | {"train_dir": tmp_path / "new", "num_batches": 1})
    shutil.copy(tmp_path / "new/checkpoints/step-000000000.safetensors", folder / "checkpoints")
    assert best == predictions(folder, photos / "val")
    log = train({"init_weights": folder, "data_dir": photos, "num_batches": 1}).stderr
    assert "mlp has" in log


def test_a_failed_export_leaves_nothing(run, tmp_path):
    whole = (run / "model.safetensors").read_bytes()
    (cut := tmp_path / "cut.safetensors").write_bytes(whole[: len(whole) // 2])
    assert "not a valid safetensors file" in refusal_of("export", cut, tmp_path / "out.onnx")
    assert "neither .onnx" in refusal_of("export", run, tmp_path / "out.pt")
    assert "belongs to the run" in refusal_of("export", run, run / "best.safetensors")
    assert "cannot write in" in refusal_of("export", run, tmp_path / "no/out.onnx")
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "sh"]
    assert "out.onnx" in refusal_of(
        "export", run, tmp_path / "out.onnx", status=1, launcher=limited
    )
    assert list(tmp_path.iterdir()) == [cut]
