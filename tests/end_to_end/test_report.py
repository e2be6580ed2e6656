"""The HTML page and the trace."""

import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

from image_data import write
from jobs import metrics, mpirun, predictions, refusal, refusal_of, train, trainerd
from target_data import make_target_samples, read_csv, task_flags

HOSTILE = ["<script>alert(1)<", '"><img src=x onerror=y>', "a&amp;b", "é'"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(path.read_text())
        self.text = "|".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_page_shows_the_run_and_keeps_names_as_text(photos, tmp_path):
    data, folder = tmp_path / "data", tmp_path / "<b>run"
    for source in photos.glob("*/*"):
        name = HOSTILE[sorted(source.parent.iterdir()).index(source)]
        shutil.copytree(source, data / source.parent.name / name)
    wrong = next(data.glob(f"val/{HOSTILE[0]}/*")).rename(data / "val" / HOSTILE[1] / '"<i>.jpg')
    flags = {
        "model": "lenet",
        "data_dir": data,
        "batch_size": 8,
        "train_dir": folder,
        "init_learning_rate": 0.01,
    }
    train(flags | {"num_batches": 20})
    train(flags | {"num_batches": 40})
    trainerd("report", folder, cwd=tmp_path)

    page = Page(tmp_path / "report.html")
    assert not {"script", "b", "i", "link", "a"} & {tag for tag, _ in page.tags}
    assert {*HOSTILE, "<b>run", "resumed from a checkpoint"} <= set(page.words)
    assert len(page.all("svg")) == 4 and len(page.all("polyline")) == 5
    top1 = metrics(folder, "eval")[-1]["top1"]
    assert f"gets {100 * top1:.1f}% of 28 validation images right" in page.text

    answers = predictions(folder, data / "val")
    mistakes = {path.name for path, top in answers.items() if top[0]["class"] != path.parent.name}
    assert wrong.name in mistakes
    shown = {Path(image["alt"]) for image in page.all("img")}
    assert {path.name for path in shown if path.is_relative_to(data / "val")} == mistakes
    for image in page.all("img"):
        png = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        assert Image.open(io.BytesIO(png)).size == (16, 16)


def test_runs_can_be_compared_even_without_their_data(job, tmp_path):
    shutil.copytree(job["data_dir"], tmp_path / "data")
    for name in ("mlp", "lenet"):
        train(
            job
            | {
                "model": name,
                "data_dir": tmp_path / "data",
                "num_batches": 30,
                "train_dir": tmp_path / name,
            }
        )
    shutil.rmtree(tmp_path / "data")
    with (tmp_path / "mlp/metrics.jsonl").open("a") as file:
        file.write('{"event": "st')
    words = ["report", tmp_path / "mlp", tmp_path / "lenet", f"--output={tmp_path}/both.html"]
    assert "--data_dir names the data" in trainerd(*words).stderr
    page = Page(tmp_path / "both.html")
    assert len(page.all("polyline")) == 10 and "--optimizer|adam|momentum" in page.text
    trainerd(*words, f"--data_dir={job['data_dir']}")
    assert len(re.findall(r"of 51 validation images", Page(tmp_path / "both.html").text)) == 2
    assert "is not a train folder" in refusal_of("report", tmp_path)


def test_training_images_never_pass_for_a_validation(photos, tmp_path):
    train(
        {
            "model": "mlp",
            "data_dir": photos / "train",
            "num_batches": 1,
            "train_dir": tmp_path / "run",
        }
    )
    trainerd("report", "run", cwd=tmp_path)
    assert "has no validation part" in Page(tmp_path / "report.html").text
    assert f"Did you mean {tmp_path}/run?" in refusal_of("report", tmp_path)


def test_wrong_labels_and_copies_across_the_splits_are_found(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    moved = {
        str(next(data.glob(f"train/{true}/*")).rename(data / f"train/{wrong}/=moved.jpg")): true
        for true, wrong in [("ant", "bee"), ("cat", "dog")]
    }
    original = next(data.glob("train/cat/*"))
    Image.open(original).save(copy := data / "val/cat/copy.jpg", quality=90)
    train({"model": "lenet", "data_dir": data, "num_batches": 5, "train_dir": tmp_path / "run"})
    trainerd("report", "run", cwd=tmp_path)
    rows = read_csv(tmp_path / "report.faults.csv")
    assert {row["file"]: row["suggested"] for row in rows[:2]} == moved
    copies = [(row["file"], row["similar_file"]) for row in rows if row["finding"] == "duplicate"]
    assert copies == [(str(copy), str(original))]
    shown = {image["alt"] for image in Page(tmp_path / "report.html").all("img")}
    assert {*moved, str(copy), str(original)} <= shown


@pytest.mark.parametrize(
    ("task", "titles"),
    [
        ("multilabel", {"Validation mAP", "Precision against recall"}),
        ("regression", {"Validation R²", "weight: predicted against true"}),
    ],
)
def test_each_task_has_its_own_charts_and_suspects(task, titles, tmp_path):
    samples = make_target_samples(training=200)
    samples[7].marks, samples[7].values = [1 - mark for mark in samples[7].marks], [2500, 0]
    flags = task_flags(task, tmp_path / "data", samples)
    train(flags | {"model": "mlp", "num_epochs": 2, "train_dir": tmp_path / "run"})
    trainerd("report", "run", cwd=tmp_path)
    page = Page(tmp_path / "report.html")
    assert titles <= {chart["aria-label"] for chart in page.all("svg")} and "top-1" not in page.text
    assert read_csv(tmp_path / "report.faults.csv")[0]["file"].endswith(samples[7].name)


def test_any_number_of_runs_are_ranked_and_a_pause_is_not_counted(job, tmp_path):
    train(job | {"num_batches": 10})
    train(job | {"num_batches": 20})
    records = metrics(job["train_dir"])
    resume = [record.get("reason") for record in records].index("resume")
    for index, score in enumerate([0.3, 0.9, 0.1, 0.5, 0.7, 0.2, 0.8, 0.4, 0.6, 0.05]):
        folder = shutil.copytree(job["train_dir"], tmp_path / f"scored-{score}")
        changed = [
            record | {"top1": score, "time": 10**9 + 20 * n + index + 10**5 * (n >= resume)}
            for n, record in enumerate(records)
        ]
        write(folder / "metrics.jsonl", "".join(json.dumps(record) + "\n" for record in changed))
    output = trainerd("report", *tmp_path.glob("scored-*"), "--max_images=0", cwd=tmp_path).stdout
    rows = [line.split() for line in output.splitlines()[1:11]]
    assert [row[:2] for row in rows[:2]] == [["1", "scored-0.9"], ["2", "scored-0.8"]]
    minutes, seconds = divmod(20 * (len(records) - 2), 60)
    assert rows[9][1] == "scored-0.05" and rows[9][5] == f"{minutes}:{seconds:02}"


def test_a_trace_has_each_layer_within_its_step(job, tmp_path):
    train(job | {"num_batches": 25, "trace_file": tmp_path / "trace.json"}, mpirun(2))
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    steps = [span for span in spans if span["cat"] == "step"]
    assert [step["name"] for step in steps] == [f"step {n}" for n in range(1, 21)]
    begin, end = steps[4]["ts"], steps[4]["ts"] + steps[4]["dur"]
    inside = {(s["cat"], s["name"]) for s in spans if begin <= s["ts"] <= end - s["dur"]}
    assert {("forward", "conv2"), ("backward", "fc1"), ("exchange", "sum")} < inside
    assert "--trace_file" in refusal(job | {"num_batches": 30, "trace_file": tmp_path / "no/trace"})
