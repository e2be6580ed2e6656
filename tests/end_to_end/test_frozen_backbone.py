"""The command with no model, the fitted head, and the cache of frozen layers' outputs."""

import re
import shutil
import signal

import numpy as np
import pytest
from safetensors.torch import load_file
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

import oracle
from image_data import NAMES, as_folders, encoded, make_splits, write
from jobs import (
    ONE_HOST,
    metrics,
    mpirun,
    only_error,
    predictions,
    refusal,
    saved_flags,
    started,
    train,
    trainerd,
    wait_until,
    weights,
)
from libraries import fetched
from mirror import mirror
from target_data import make_target_samples, predicted_matrix, targets_of, task_flags

SAMPLES = make_target_samples(training=300, validation=40)


def train_backbone(photos, folder, **flags):
    train({"model": "lenet", "data_dir": photos, "num_batches": 3, "train_dir": folder} | flags)
    return folder / "model.safetensors"


def narrow_backbone(photos, folder):
    """Its three untrained features are too few for a head alone to do well."""
    layers = 'layer { name: "mix" dense { units: 3 } } layer { name: "fc" dense {} }'
    write(folder / "narrow.pbtxt", f"format_version: 2 input_shape: [3, 12, 12] {layers}")
    return train_backbone(photos, folder / "run", model=folder / "narrow.pbtxt")


@pytest.fixture(scope="module")
def backbone(photos, tmp_path_factory):
    return train_backbone(photos, tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def fitting(backbone, photos, tmp_path):
    flags = {"init_weights": backbone, "fit_head": True, "precision": "fp32"}
    return flags | {"data_dir": photos, "train_dir": tmp_path / "run"}


def cached_count(log):
    return int(re.search(r"and (\d+) of them were cached", log)[1])


def embedded(source, paths, scratch):
    trainerd("embed", source, *paths, f"--output={scratch}/features.npy")
    return np.load(scratch / "features.npy").astype(float)


def standardized(features):
    variances = features.var(0)
    return (features - features.mean(0)) / np.sqrt(variances + 0.01 * variances.mean())


def test_the_command_with_no_model_says_its_choices_and_saves_them(public, tmp_path):
    _, env = fetched("facebook/dinov2-small")
    data = as_folders(tmp_path / "data", make_splits(training=40)) / "train"
    flags = {"data_dir": data, "train_dir": tmp_path / "run", "image_size": 50}
    log = train(flags, env=ONE_HOST | env).stderr
    saved = saved_flags(tmp_path / "run")
    for choice in ["validation_fraction", "precision"]:
        assert f"--{choice}={saved[choice]}" in log
    assert saved["init_weights"] == "hf:facebook/dinov2-small" and saved["init_weights"] in log
    assert "--image_size=50 becomes 56" in log and "warning" not in log
    assert metrics(tmp_path / "run", "eval")[0]["examples"] == 8
    answers = predictions(tmp_path / "run", data)
    assert np.mean([top[0]["class"] == path.parent.name for path, top in answers.items()]) > 0.9
    assert "this run finished" in train(flags, env=ONE_HOST | env).stderr
    again = {"flagfile": tmp_path / "run/flags", "train_dir": tmp_path / "again"}
    train(again, env=ONE_HOST | env)
    assert weights(tmp_path / "again") == weights(tmp_path / "run")


def test_with_no_network_it_says_how_to_bring_the_weights(photos, tmp_path):
    flags = {"data_dir": photos, "train_dir": tmp_path / "run"}
    env = ONE_HOST | {"TRAINERD_CACHE": str(tmp_path / "cache")}
    with mirror({}) as (url, _):
        log = train(flags, status=1, env=env | {"HF_ENDPOINT": url}).stderr
    assert only_error(log) and f"{tmp_path}/cache/hub/facebook/dinov2-small" in log
    assert "--init_weights=FOLDER --fit_head" in log and not (tmp_path / "run").exists()


def test_the_head_is_sklearns_logistic_regression(fitting, tmp_path):
    data = as_folders(tmp_path / "data", make_splits(training=120))
    for path in sorted(data.glob("train/ant/*"))[:8]:
        path.rename(data / "train/bee" / f"moved-{path.name}")
    train(fitting | {"data_dir": data})
    paths = sorted(data.glob("train/*/*"))
    features = standardized(embedded(tmp_path / "run", paths, tmp_path))
    (head,) = metrics(tmp_path / "run", "head")
    # A constant feature of this size stands for a bias with a tenth of the penalty.
    features = np.c_[features, np.full(len(paths), 10**0.5)]
    strength = 1 / (head["regularization"] * len(paths))
    theirs = LogisticRegression(C=strength, fit_intercept=False, max_iter=5000, tol=1e-8)
    theirs.fit(features, [path.parent.name for path in paths])
    scores = softmax(head["logit_scale"] * theirs.decision_function(features), axis=1)
    answers = predictions(tmp_path / "run", *paths, top=4).values()
    ours = [
        [{one["class"]: one["score"] for one in top}[name] for name in NAMES] for top in answers
    ]
    assert np.abs(ours - scores).max() < 0.01
    body = load_file(tmp_path / "run/model.safetensors")["conv1.weight"]
    assert body.equal(load_file(fitting["init_weights"])["conv1.weight"])


def test_the_head_of_a_regression_is_sklearns_ridge(fitting, tmp_path):
    flags = task_flags("regression", tmp_path / "data", SAMPLES)
    train(fitting | flags)
    paths = [tmp_path / "data" / sample.name for sample in SAMPLES[:300]]
    features = standardized(embedded(tmp_path / "run", paths, tmp_path))
    targets = targets_of("regression", SAMPLES[:300])
    penalty = metrics(tmp_path / "run", "head")[0]["regularization"]
    theirs = Ridge(alpha=penalty * len(paths) / 2).fit(features, targets).predict(features)
    ours = predicted_matrix("regression", tmp_path / "run", *paths)
    assert (np.abs(ours - theirs) / targets.std(0)).max() < 0.02
    assert metrics(tmp_path / "run", "eval")[0]["r2"] > 0.8


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_the_head_has_the_same_bytes_on_three_workers(fitting, task, tmp_path):
    flags = fitting | task_flags(task, tmp_path / "data", SAMPLES) | {"deterministic": True}
    train(flags)
    train(flags | {"train_dir": tmp_path / "mpi"}, mpirun(3))
    train(flags | {"train_dir": tmp_path / "local", "local_workers": 3})
    assert weights(tmp_path / "mpi") == weights(tmp_path / "local") == weights(tmp_path / "run")


def test_a_stopped_run_keeps_its_features(tmp_path):
    data = as_folders(tmp_path / "data", make_splits(training=600))
    flags = {"model": "resnet18", "image_size": 64, "batch_size": 4}
    train(flags | {"data_dir": data / "val", "num_batches": 1, "train_dir": tmp_path / "start"})
    flags = {"init_weights": tmp_path / "start", "fit_head": True, "data_dir": data}
    with started(flags | {"train_dir": tmp_path / "run"}) as run:
        wait_until(lambda: "--precision" in run.log)
        run.process.send_signal(signal.SIGTERM)
        assert run.wait() == 75 and "saved the features so far" in run.log
    assert 0 < cached_count(train(flags | {"train_dir": tmp_path / "run"}).stderr) < 628
    train(flags | {"train_dir": tmp_path / "whole"})
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert len(list((tmp_path / "run/features").iterdir())) == 1


def test_features_of_other_weights_data_or_preprocessing_are_never_used(fitting, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    train(fitting | {"data_dir": data})

    def cached_with(name, **changes):
        """Returns the number of hits, after a check that they did not change the result."""
        shutil.copytree(tmp_path / "run/features", tmp_path / name / "features")
        flags = fitting | {"data_dir": data} | changes
        log = train(flags | {"train_dir": tmp_path / name}).stderr
        train(flags | {"train_dir": tmp_path / f"{name} afresh"})
        assert weights(tmp_path / name) == weights(tmp_path / f"{name} afresh")
        return cached_count(log)

    assert cached_with("same") == 108
    assert cached_with("weights", init_weights=train_backbone(photos, tmp_path / "b", seed=2)) == 0
    assert cached_with("scaling", input_mean=0.4, input_std=0.5) == 0
    assert cached_with("crop", eval_crop_fraction=0.8) == 0
    write(next(data.glob("train/ant/*")), encoded(np.zeros((16, 16, 3), np.uint8)))
    assert cached_with("image") == 107
    (part,) = (tmp_path / "run/features").iterdir()
    part.write_bytes(part.read_bytes()[:-1] + b"\x01")
    assert cached_with("damage") == 0


def test_fine_tuning_goes_on_from_the_head_and_keeps_the_better(fitting, tmp_path):
    log = train(fitting | {"num_epochs": 2}).stderr
    assert "--num_epochs has no effect, because only a head is fitted" in log
    head = load_file(tmp_path / "run/model.safetensors")
    harm = {"fine_tune": True, "num_epochs": 2, "optimizer": "adam", "init_learning_rate": 0.5}
    log = train(fitting | harm).stderr
    assert cached_count(log) == 108 and "keeping the head on the frozen backbone" in log
    assert "confidence interval" not in log
    assert "--checkpoint=best" in train({"eval": True, "train_dir": tmp_path / "run"}).stderr
    kept = load_file(tmp_path / "run/model.safetensors")
    assert all(kept[name].equal(tensor) for name, tensor in head.items())
    image = next(fitting["data_dir"].glob("val/*/*"))
    assert predictions(tmp_path / "run", image) == predictions(
        tmp_path / "run/best.safetensors", image
    )

    flags = fitting | task_flags("multilabel", tmp_path / "data", SAMPLES)
    flags["init_weights"] = narrow_backbone(fitting["data_dir"], tmp_path / "narrow")
    flags |= {"fine_tune": True, "optimizer": "adam", "init_learning_rate": 0.01, "num_epochs": 20}
    assert "keeping the fine-tuned" in train(flags | {"train_dir": tmp_path / "tuned"}).stderr
    scores = [record["map"] for record in metrics(tmp_path / "tuned", "eval")]
    output = train(
        {"eval": True, "init_weights": tmp_path / "tuned/model.safetensors"}
        | {"data_dir": tmp_path / "data"}
    ).stdout
    assert max(scores) > scores[0] and f"mAP = {max(scores):#.5g}" in output


def test_limits_and_impossible_requests_get_one_message(fitting):
    assert "--feature_cache_gb allows" in refusal(fitting | {"feature_cache_gb": 1e-6})
    assert "need a trained backbone" in refusal(fitting | {"init_weights": None, "model": "lenet"})
    assert "no --fit_head" in refusal(fitting | {"fit_head": False, "fine_tune": True})


def test_a_run_of_the_earlier_fine_tune_recipe_resumes(backbone, photos, tmp_path):
    flags = {"data_dir": photos, "train_dir": tmp_path}
    train(flags | {"init_weights": backbone, "optimizer": "adamw", "num_batches": 2})
    log = train(flags | {"recipe": "fine-tune", "num_batches": 3}).stderr
    assert "keeps its own settings" in log and metrics(tmp_path, "done")[-1]["step"] == 3


def test_the_gpu_fits_the_same_head_and_predicts_the_same(fitting, gpu, tmp_path):
    train(fitting)
    gpu.train(fitting | {"train_dir": tmp_path / "gpu"})
    ours, theirs = (metrics(tmp_path / name, "eval")[0]["loss"] for name in ("gpu", "run"))
    assert ours == pytest.approx(theirs, rel=0.02)
    images = sorted(fitting["data_dir"].glob("val/*/*"))[::5]
    options = gpu.options({})
    assert "computing on the" in trainerd("predict", tmp_path / "run", images[0], **options).stderr
    on_gpu = predictions(tmp_path / "run", *images, "--test_flips", **options)
    for path, top in predictions(tmp_path / "run", *images, "--test_flips").items():
        assert on_gpu[path] == [pytest.approx(top[0], abs=1e-4)]


@pytest.mark.parametrize(("freeze", "workers"), [("body", 1), ("conv1", 2)])
def test_cached_frozen_layers_give_the_steps_that_they_would_have(
    fitting, freeze, workers, tmp_path
):
    data = shutil.copytree(fitting["data_dir"], tmp_path / "data")
    next(data.glob("train/ant/*")).write_bytes(b"\xff\xd8 this is no image")
    flags = fitting | {"fit_head": None, "freeze": freeze, "crop": "none", "flip": False}
    flags |= {"data_dir": data, "label_smoothing": 0.1, "batch_size": 12, "num_epochs": 3}
    train(flags | {"num_epochs": 1}, mpirun(workers))
    log = train(flags, mpirun(workers)).stderr
    assert "the frozen layers run once" in log and cached_count(log) == 107
    plain = flags | {"feature_cache_gb": 0, "train_dir": tmp_path / "plain"}
    assert "the frozen layers run in every step" in train(plain, mpirun(workers)).stderr
    start, ours, theirs = (
        load_file(path)
        for path in (
            flags["init_weights"],
            tmp_path / "run/model.safetensors",
            tmp_path / "plain/model.safetensors",
        )
    )
    assert max(oracle.update_errors(start, ours, theirs).values()) < 1e-3
    losses = [metrics(tmp_path / name, "eval")[-1]["loss"] for name in ("run", "plain")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_augmentation_rules_the_cache_out(fitting, tmp_path):
    log = train(fitting | {"fit_head": None, "freeze": "body", "num_epochs": 2}).stderr
    assert "because the augmentation changes the images" in log
    assert not (tmp_path / "run/features").exists()
