"""Multi-label training and regression, against PyTorch, scikit-learn and ONNX Runtime."""

import json
import os
import shutil
import signal

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics as sk
from torch import nn

import oracle
from benchmark import networks
from faults import STURDY, last_step, members, wait_for_change, wait_for_steps
from jobs import ROOT, metrics, mpirun, refusal, refusal_of, started, train, trainerd, weights
from target_data import (
    COLUMNS,
    SIDE,
    TAGS,
    json_predictions,
    make_target_samples,
    predicted_matrix,
    targets_of,
    task_flags,
)

SAMPLES = make_target_samples()
TRAINING, VALIDATION = SAMPLES[:60], SAMPLES[60:]
STORED = ROOT / "tests/samples"
LEARNING = {"model": "mlp", "batch_size": 10, "num_epochs": 12, "init_learning_rate": 0.001}


@pytest.fixture(scope="module", params=["multilabel", "regression"])
def flags(request, tmp_path_factory):
    return task_flags(request.param, tmp_path_factory.mktemp("data"), SAMPLES)


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(flags | LEARNING | {"train_dir": folder})
    return folder


def validation_files(flags):
    return [flags["data_dir"] / sample.name for sample in VALIDATION]


def step_in_pytorch(task, start, rate, smoothing):
    """Returns the loss and the weights after one step of SGD on all the training images."""
    net = oracle.without_dropout(networks.build("mlp", 3, SIDE, len(start["fc2.bias"])))
    net.load_state_dict(start)
    images = torch.tensor(np.stack([one.pixels for one in TRAINING])).permute(0, 3, 1, 2) / 255
    targets = torch.tensor(targets_of(task, TRAINING)).float()
    if task == "multilabel":
        smooth = targets * (1 - smoothing) + smoothing / 2
        loss = nn.functional.binary_cross_entropy_with_logits(net(images), smooth)
    else:
        standard = (targets - targets.mean(0)) / targets.std(0, correction=0)
        loss = nn.functional.mse_loss(net(images), standard)
    loss.backward()
    torch.optim.SGD(net.parameters(), rate).step()
    return loss.item(), oracle.tensors(net)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_step_matches_pytorchs(flags, device, request, tmp_path):
    smoothing = 0.1 if flags["task"] == "multilabel" else 0
    job = flags | {"model": "mlp", "batch_size": 25, "global_batch_size": 60, "num_batches": 1}
    job |= {"optimizer": "sgd", "init_learning_rate": 0.1, "label_smoothing": smoothing}
    job |= {"disable_dropout": True, "flip": False, "display_every": 1, "precision": "fp32"}
    trainer = train if device == "cpu" else request.getfixturevalue("gpu").train
    trainer(job | {"train_dir": tmp_path})
    ours = load_file(tmp_path / "model.safetensors")
    start = load_file(tmp_path / "checkpoints/step-000000000.safetensors")
    start = {name: start[name] for name in ours}
    loss, theirs = step_in_pytorch(flags["task"], start, 0.1, smoothing)
    assert metrics(tmp_path, "step")[0]["loss"] == pytest.approx(loss, rel=1e-5)
    assert max(oracle.update_errors(start, ours, theirs).values()) < 1e-3
    scores = predicted_matrix(flags["task"], tmp_path, *validation_files(flags))
    assert_metrics_are_sklearns(flags["task"], tmp_path, scores)


def assert_metrics_are_sklearns(task, run, scores):
    wanted = targets_of(task, VALIDATION)
    if task == "multilabel":
        thresholds = json.loads(oracle.metadata(run / "model.safetensors")["thresholds"])
        theirs = {
            "map": sk.average_precision_score(wanted, scores),
            "f1": sk.f1_score(wanted, scores >= thresholds, average="macro"),
            "micro_f1": sk.f1_score(wanted, scores >= thresholds, average="micro"),
            "f1_at_half": sk.f1_score(wanted, scores >= 0.5, average="macro"),
            "loss": sk.log_loss(wanted.ravel(), scores.ravel()),
        }
    else:
        theirs = {}
        for key, metric in [
            ("r2", sk.r2_score),
            ("mae", sk.mean_absolute_error),
            ("rmse", sk.root_mean_squared_error),
        ]:
            theirs[key] = metric(wanted, scores)
            for column, name in enumerate(COLUMNS):
                theirs[f"{key}/{name}"] = metric(wanted[:, column], scores[:, column])
    ours = metrics(run, "eval")[-1]
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-4, abs=1e-5)


def test_the_model_learns_and_its_metrics_are_sklearns(flags, run):
    scores = predicted_matrix(flags["task"], run, *validation_files(flags))
    assert_metrics_are_sklearns(flags["task"], run, scores)
    last = metrics(run, "eval")[-1]
    main = last["map" if flags["task"] == "multilabel" else "r2"]
    assert main > 0.7 and last["interval_low"] < main <= last["interval_high"]
    assert "top1" not in last


def test_predict_names_the_tags_or_the_values(flags, run):
    rows = json_predictions(run, *validation_files(flags))
    if flags["task"] == "regression":
        assert list(rows[0]["values"]) == COLUMNS
        return
    thresholds = json.loads(oracle.metadata(run / "model.safetensors")["thresholds"])
    for row in rows:
        pairs = zip(TAGS, thresholds, strict=True)
        assert row["labels"] == [tag for tag, least in pairs if row["scores"][tag] >= least]
    for column, tag in enumerate(TAGS):
        wanted = targets_of("multilabel", VALIDATION)[:, column]
        precision, recall, _ = sk.precision_recall_curve(wanted, [r["scores"][tag] for r in rows])
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert sk.f1_score(wanted, [tag in row["labels"] for row in rows]) == pytest.approx(best)


def test_onnx_runtime_reproduces_predict_and_embed(flags, run, tmp_path):
    trainerd("export", run, tmp_path / "model.onnx", "--features")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    name = "scores" if flags["task"] == "multilabel" else "values"
    images = {"images": np.stack([sample.pixels for sample in VALIDATION])}
    theirs, features = session.run([name, "features"], images)
    files = validation_files(flags)
    assert predicted_matrix(flags["task"], run, *files) == pytest.approx(theirs, 1e-4, 1e-4)
    trainerd("embed", run, *files, f"--output={tmp_path}/features.npy")
    assert np.load(tmp_path / "features.npy") == pytest.approx(features, abs=1e-4)
    trainerd("export", run, tmp_path / "exported.safetensors")
    assert json_predictions(tmp_path / "exported.safetensors", *files) == json_predictions(
        run, *files
    )


def test_the_bytes_are_the_same_on_three_workers_and_across_kills(flags, tmp_path):
    job = flags | STURDY | {"mixup": 0.4, "save_model_steps": 7, "train_dir": tmp_path / "killed"}
    folder = job["train_dir"]
    with started(job | {"local_workers": 3}) as running:
        running.wait_for_step(5)
        os.kill(members(folder)["worker 0"], signal.SIGKILL)
        wait_for_change(folder, "join", 3)
        wait_for_steps(folder)
        for pid in [running.process.pid, *members(folder).values()]:
            os.kill(pid, signal.SIGKILL)
    job["num_batches"] = last_step(folder) + 5
    train(job, mpirun(3))
    train(job | {"train_dir": tmp_path / "alone"})
    assert weights(folder) == weights(tmp_path / "alone")
    best = [(run / "best.safetensors").read_bytes() for run in (folder, tmp_path / "alone")]
    assert best[0] == best[1]


def test_eval_and_a_pack_need_no_flag_for_the_task(flags, run, tmp_path):
    train({"data": "pack"} | flags | {"output_dir": tmp_path / "pack"})
    assert json.loads((tmp_path / "pack/_info.json").read_text())["task"] == flags["task"]
    own = train({"eval": True, "train_dir": run}).stdout.splitlines()[-4]
    packed = train({"eval": True, "init_weights": run, "data_dir": tmp_path / "pack"}).stdout
    assert "[30 examples]" in own and own in packed
    train(LEARNING | {"data_dir": tmp_path / "pack", "train_dir": tmp_path / "run"})
    ours, theirs = (oracle.metadata(one / "model.safetensors") for one in (tmp_path / "run", run))
    assert ours["class_names"] == theirs["class_names"] and ours["format_version"] == "3"
    other = {"data_dir": tmp_path / "pack", "task": "classification", "model": "mlp"}
    assert f"was packed with --task={flags['task']}" in refusal(other)


def test_early_stopping_goes_by_the_tasks_metric(flags, tmp_path):
    job = flags | LEARNING | {"init_learning_rate": 0.03, "num_epochs": 200, "train_dir": tmp_path}
    log = train(job | {"early_stopping_patience": 2}).stderr
    key, title = ("map", "mAP") if flags["task"] == "multilabel" else ("r2", "R²")
    best = max(metrics(tmp_path, "eval"), key=lambda record: (record[key], -record["loss"]))
    assert (
        f"2 validations did not beat the {title} of {best[key]:.4f} at step {best['step']}" in log
    )
    kept = train({"eval": True, "train_dir": tmp_path, "checkpoint": "best"}).stdout
    assert f"{title} = {best[key]:#.5g}" in kept


def test_flags_for_classes_are_refused(flags, run):
    for flag in [{"class_weights": "balanced"}, {"stop_at_top_1_accuracy": 0.5}]:
        assert "is for classes" in refusal(flags | LEARNING | flag)
    assert "--top is for classes" in refusal_of("predict", run, flags["data_dir"], "--top=2")
    assert "was trained with --task" in refusal({"train_dir": run, "task": "classification"})


def test_a_head_for_another_task_starts_afresh(flags, run, photos):
    job = {"init_weights": run, "data_dir": photos, "num_batches": 1}
    assert f"are for {flags['task']} and this run is for classification" in train(job).stderr


def test_weights_with_incomplete_metadata_are_refused(flags, run, tmp_path):
    key = "thresholds" if flags["task"] == "multilabel" else "target_means"
    about = oracle.metadata(run / "model.safetensors") | {key: "[0.5]"}
    save_file(load_file(run / "model.safetensors"), tmp_path / "cut.safetensors", about)
    assert key in refusal_of("predict", tmp_path / "cut.safetensors", flags["data_dir"])


def test_the_sample_of_a_version_2_pack_opens(tmp_path):
    report = trainerd("data", "check", STORED / "packed-v2", "--json", f"--sheet={tmp_path}/a.png")
    counts = {row["name"]: row["training"] for row in json.loads(report.stdout)["classes"]}
    assert counts == {"green": 2, "red": 1, "sea blue": 1}


def test_the_samples_of_version_3_weights_and_checkpoints_open(tmp_path):
    data = task_flags("regression", tmp_path / "data", SAMPLES)["data_dir"]
    (tmp_path / "checkpoints").mkdir()
    checkpoint = tmp_path / "checkpoints/step-000000012.safetensors"
    shutil.copy(STORED / "checkpoint-v3.safetensors", checkpoint)
    for source in (STORED / "weights-v3.safetensors", tmp_path):
        (row,) = json_predictions(source, data / SAMPLES[0].name)
        assert row["values"] == pytest.approx({"weight": 1084.5626, "tilt": 2.62261}, abs=1e-3)
    train({"data_dir": data, "train_dir": tmp_path, "allow_changes": True, "num_epochs": 3})
    assert [record["step"] for record in metrics(tmp_path, "eval")] == [18]
