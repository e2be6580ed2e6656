"""The HTML page and the trace."""

import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser

from PIL import Image

from jobs import metrics, mpirun, predictions, refusal, refusal_of, train, trainerd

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
    assert {image["alt"].rpartition("/")[2] for image in page.all("img")} == mistakes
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


def test_a_trace_has_each_layer_within_its_step(job, tmp_path):
    train(job | {"num_batches": 25, "trace_file": tmp_path / "trace.json"}, mpirun(2))
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    steps = [span for span in spans if span["cat"] == "step"]
    assert [step["name"] for step in steps] == [f"step {n}" for n in range(1, 21)]
    begin, end = steps[4]["ts"], steps[4]["ts"] + steps[4]["dur"]
    inside = {(s["cat"], s["name"]) for s in spans if begin <= s["ts"] <= end - s["dur"]}
    assert {("forward", "conv2"), ("backward", "fc1"), ("exchange", "sum")} < inside
    assert "--trace_file" in refusal(job | {"num_batches": 30, "trace_file": tmp_path / "no/trace"})
