"""Cross-validation, groups, and the uncertainty of a score."""

import json
import statistics
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from scipy.stats import binomtest
from sklearn.metrics import r2_score

from image_data import encoded, write
from jobs import metrics, mpirun, refusal, train, trainerd, weights
from target_data import make_target_samples, read_csv, write_table

SAMPLES = make_target_samples(training=90, validation=0)
PATIENTS = {Path(sample.name).name: sample.patient for sample in SAMPLES}
SHORT = {"model": "mlp", "batch_size": 15, "num_epochs": 2}


def write_classes(folder, patient_of=lambda one: one.patient, class_of=lambda one: one.marks[0]):
    return write_table(
        folder, SAMPLES, ["label", "patient"], lambda one: [[class_of(one), patient_of(one)]]
    )


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="module")
def head(classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    train(SHORT | {"data_dir": classes, "train_dir": folder})
    return {"init_weights": folder, "fit_head": True}


def summary_of(run):
    return {row["metric"]: row for row in json.loads((run / "folds.json").read_text())["metrics"]}


def by_fold(run):
    folds = defaultdict(list)
    for row in read_csv(run / "out-of-fold.csv"):
        folds[int(row["fold"])].append(row)
    return folds


@pytest.mark.parametrize("way", ["one head", "alone", "mpirun", "local workers"])
def test_each_image_is_predicted_once_and_the_summary_agrees(classes, head, way, tmp_path):
    flags = (head if way == "one head" else SHORT) | {"data_dir": classes, "train_dir": tmp_path}
    flags |= {"folds": 3, "local_workers": 2 if way == "local workers" else None}
    output = train(flags, mpirun(2) if way == "mpirun" else ()).stdout
    folds = by_fold(tmp_path)
    assert sorted(Path(row["file"]).name for rows in folds.values() for row in rows) == sorted(
        PATIENTS
    )
    ones = [Counter(row["label"] for row in rows)["1"] for rows in folds.values()]
    assert max(ones) - min(ones) <= 1
    scores = [
        statistics.mean(row["label"] == row["predicted"] for row in folds[n]) for n in (1, 2, 3)
    ]
    summary = summary_of(tmp_path)["top1"]
    assert summary["folds"] == pytest.approx(scores)
    assert [summary["mean"], summary["std"]] == pytest.approx(
        [statistics.mean(scores), statistics.stdev(scores)]
    )
    assert output.count(f"{summary['mean']:.4f} +/- {summary['std']:.4f}") >= 1
    if way == "alone":
        assert train(flags).stderr.count("this run finished") == 3
        ranking = trainerd("report", tmp_path, "--max_images=0", cwd=tmp_path).stdout
        assert all(f"fold-{n}" in ranking for n in (1, 2, 3))


def test_folds_of_a_head_are_the_runs_that_fold_gives(head, tmp_path):
    data = write_table(tmp_path / "data", SAMPLES, ["weight"], lambda one: [[one.values[0]]])
    flags = head | {"data_dir": data, "task": "regression", "folds": 3, "precision": "fp32"}
    train(flags | {"train_dir": tmp_path / "all"})
    train(flags | {"train_dir": tmp_path / "second", "fold": 2})
    rows = by_fold(tmp_path / "all")[2]
    assert [row["file"] for row in rows] == [row["file"] for row in by_fold(tmp_path / "second")[2]]
    theirs = r2_score(
        *([float(row[key]) for row in rows] for key in ("weight", "predicted weight"))
    )
    assert summary_of(tmp_path / "all")["r2"]["folds"][1] == pytest.approx(theirs, abs=1e-5)
    assert metrics(tmp_path / "second", "eval")[0]["r2"] == pytest.approx(theirs, abs=0.02)


def test_a_cross_validated_head_is_reported_and_not_replaced(head, tmp_path):
    data = write_table(tmp_path / "data", SAMPLES, ["weight"], lambda one: [[one.values[0]]])
    flags = head | {"data_dir": data, "task": "regression", "folds": 3}
    train(flags | {"train_dir": (run := tmp_path / "run")})
    ranking = trainerd("report", run, cwd=tmp_path).stdout
    assert f"{summary_of(run)['r2']['mean']:.4f} over the folds" in ranking
    page = (tmp_path / "report.html").read_text()
    assert "90 held-out images" in page and "weight: predicted against true" in page
    before = weights(run)
    assert "a new --train_dir" in refusal({"train_dir": run, "fine_tune": True})
    assert weights(run) == before
    assert "--folds=45 or fewer" in refusal(flags | {"folds": 46})


def test_a_pack_warns_that_it_forgets_the_groups(classes, tmp_path):
    flags = {"data": "pack", "data_dir": classes, "group_column": "patient", "output_dir": tmp_path}
    assert "shards do not record groups" in train(flags).stderr


def test_labels_that_are_noise_score_as_noise(head, tmp_path):
    data = write_classes(tmp_path / "data", class_of=lambda one: int(one.pixels[0, 0, 0]) % 2)
    train(head | {"data_dir": data, "folds": 5, "train_dir": tmp_path / "run"})
    assert summary_of(tmp_path / "run")["top1"]["mean"] < 0.65


def test_a_group_stays_on_one_side_of_every_split(classes, head, tmp_path):
    flags = head | {"data_dir": classes, "group_column": "patient"}
    train(flags | {"folds": 4, "train_dir": tmp_path / "folds"})
    patients = [
        {PATIENTS[Path(row["file"]).name] for row in rows}
        for rows in by_fold(tmp_path / "folds").values()
    ]
    assert sorted(map(len, patients)) == [4, 4, 5, 5] and len(set.union(*patients)) == 18
    log = train(flags | {"train_dir": tmp_path / "run"}).stderr
    assert "--validation_fraction=0.2" in log
    assert metrics(tmp_path / "run", "eval")[0]["examples"] in (15, 20)


def test_given_splits_that_share_a_group_are_refused(tmp_path):
    table = write_classes(tmp_path) / "labels.csv"
    write(table, table.read_text().replace("001.png,train", "001.png,val"))
    flags = SHORT | {"data_dir": tmp_path, "group_column": "patient"}
    assert "the group 'p0' is in both" in refusal(flags)
    assert "has no column 'site'" in refusal(flags | {"group_column": "site"})


def test_uneven_or_impossible_folds_get_a_clear_message(head, tmp_path):
    data = write_classes(
        tmp_path / "data",
        patient_of=lambda one: "big" if one.name < "images/050" else one.patient,
        class_of=lambda one: "rare" if one in SAMPLES[:2] else f"c{one.marks[0]}",
    )
    flags = head | {"data_dir": data, "folds": 3}
    assert "has no sample of 'rare', which is in only 2 of the 3 folds" in train(flags).stderr
    flags["group_column"] = "patient"
    assert (
        "the group 'big' has 50 images, which is more than a fold's share of 30"
        in train(flags).stderr
    )
    assert "needs at least as many groups, but training has 9" in refusal(flags | {"folds": 10})
    assert "--fold=4 needs --folds=4" in refusal(flags | {"fold": 4})
    assert "--folds needs --train_dir" in refusal(SHORT | {"data_dir": data, "folds": 3})


def test_a_score_comes_with_wilsons_interval(job):
    log = train(job | {"num_batches": 10}).stderr
    last = metrics(job["train_dir"], "eval")[-1]
    theirs = binomtest(round(51 * last["top1"]), 51).proportion_ci(method="wilson")
    assert [last["interval_low"], last["interval_high"]] == pytest.approx(list(theirs))
    assert f"confidence interval of {theirs.low:.3f} to {theirs.high:.3f}" in log


def test_of_equal_scores_the_lower_loss_is_best(tmp_path):
    for index, sample in enumerate(SAMPLES):
        pixels = sample.pixels // 4 + 190 * (index % 2)
        write(tmp_path / f"data/{index % 2}/{index}.png", encoded(pixels, "PNG"))
    flags = SHORT | {"data_dir": tmp_path / "data", "train_dir": tmp_path / "run"}
    flags |= {"validation_fraction": 0.3, "num_epochs": 30, "early_stopping_patience": 3}
    log = train(flags).stderr
    perfect = [record for record in metrics(tmp_path / "run", "eval") if record["top1"] == 1]
    best = min(perfect, key=lambda record: record["loss"])
    assert best is not perfect[0] and f"top-1 of 1.0000 at step {best['step']}" in log
