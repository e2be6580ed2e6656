"""The rules of docs/settings.md, as a user meets them."""

import re
import shutil
import subprocess

import pytest
import yaml
from safetensors.numpy import load

from image_data import as_folders, make_samples, write
from jobs import ROOT, metrics, saved_flags, train, trainerd, weights

FINE_TUNE = f"--flagfile={ROOT}/recipes/fine-tune.flags"


def flat_set(folder, count, seed):
    return as_folders(folder, {".": make_samples(count, seed=seed)})


def scored(output):
    return int(re.findall(r"\[(\d+) examples\]", output)[-1])


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """A run that held out 8 of its 40 images, and 12 other images."""
    top = tmp_path_factory.mktemp("held-out")
    flat_set(top / "own", 40, seed=0)
    flat_set(top / "other", 12, seed=1)
    shutil.copytree(top / "own", top / "moved")
    flags = {"model": "mlp", "batch_size": 8, "num_batches": 2, "validation_fraction": 0.2}
    train(flags | {"data_dir": top / "own", "train_dir": top / "run"})
    return top


@pytest.mark.parametrize(
    ("flag", "folder", "count", "words"),
    [
        ("data_dir", "own", 8, "the run's own data"),
        ("data_dir", "moved", 8, "the run's own data"),
        ("train_data", "moved", 8, "the run's own data"),
        ("data_dir", "other", 12, "without the run's --validation_fraction"),
        ("validation_data", "other", 12, "without the run's --validation_fraction"),
        ("validation_data", "own", 40, "the data that the run trained on"),
    ],
)
def test_what_eval_and_report_score(held_out, tmp_path, flag, folder, count, words):
    run, named = held_out / "run", f"--{flag}={held_out / folder}"
    for job in (f"--train_dir={run}", f"--flagfile={run}/flags"):
        result = trainerd(job, "--eval", named)
        assert scored(result.stdout) == count
        assert words in result.stderr and "no effect" not in result.stderr
    trainerd("report", run, named, "--output", tmp_path / "report.html")
    assert re.search(rf"of {count} (validation )?images", (tmp_path / "report.html").read_text())


def test_eval_warns_when_another_fraction_reaches_training_images(held_out):
    result = trainerd("--eval", "--train_dir", held_out / "run", "--validation_fraction=")
    assert scored(result.stdout) == 40 and "may include its training images" in result.stderr


def test_a_later_spelling_outranks_a_recipe(job):
    words = [f"--{name}={value}" for name, value in job.items()]
    log = trainerd(
        "--learning_rate=0.05", "--recipe=mnist", "--num_batches=1", "--crop=none", *words
    ).stderr
    saved = saved_flags(job["train_dir"])
    assert saved["init_learning_rate"] == "0.05" and "num_epochs" not in saved
    assert "no effect" not in log  # The recipe's --crop_padding is not the user's.
    assert "Did you mean fine-tune?" in trainerd("--recipe=finetune", status=2).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_an_empty_value_thaws_a_saved_run(job, workers):
    folder = job["train_dir"]
    train(job | {"freeze": "body", "num_batches": 2})
    frozen = load(weights(folder))
    thaw = {"train_dir": folder, "freeze": "", "num_batches": 4, "local_workers": workers}
    assert "--freeze was body and is now not set" in train(thaw, status=2).stderr
    train(thaw | {"allow_changes": True})
    assert all((tensor != frozen[name]).any() for name, tensor in load(weights(folder)).items())
    assert "changes" not in train(thaw | {"num_batches": 5}).stderr


def test_a_command_with_empty_values_resumes_itself(job):
    """Each of these gets a default, which the run then saves."""
    empty = "crop flip weight_decay optimizer nesterov init_learning_rate num_epochs_per_decay"
    flags = job | dict.fromkeys([*empty.split(), "global_batch_size", "num_classes", "seed"], "")
    train(flags | {"num_batches": 1})
    before = saved_flags(job["train_dir"])
    assert "changes" not in train(flags | {"num_batches": 2}).stderr
    assert saved_flags(job["train_dir"]) == before | {"num_batches": "2"}
    assert "with no data" in train(job | {"data_dir": ""}, status=2).stderr


def test_an_empty_value_takes_back_what_weights_bring(job, tmp_path):
    train(job | {"num_batches": 1, "input_mean": 0.2, "input_std": 0.3})
    flags = job | {"init_weights": job["train_dir"], "num_batches": 1}
    train(flags | {"train_dir": tmp_path / "kept"})
    assert saved_flags(tmp_path / "kept")["input_mean"] == "0.2"
    train(flags | {"train_dir": tmp_path / "plain", "input_mean": "", "input_std": ""})
    assert saved_flags(tmp_path / "plain")["input_mean"] == ""


def test_schedulers_take_a_recipe_that_names_only_weights():
    job = [FINE_TUNE, "--train_data=/data/t.csv", "--image_root=/images", "--freeze="]
    offline = {"HF_ENDPOINT": "http://127.0.0.1:1"}
    script = trainerd("slurm", *job, env=offline)
    assert "--job-name=trainerd-vit_small_patch14_dinov2\n" in script.stdout
    assert "--freeze= " in script.stdout
    assert "no --train_dir" in script.stderr
    manifests = trainerd("k8s", "--image=i", *job, env=offline)
    pod = list(yaml.safe_load_all(manifests.stdout))[-1]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert {"--init_weights=hf:facebook/dinov2-small", "--freeze="} <= set(container["args"])
    assert container["volumeMounts"][-1]["mountPath"] == "/data"
    assert re.findall(r"--(\w+) is outside", manifests.stderr) == ["image_root"]


def test_schedulers_take_the_model_from_a_run_or_its_weights(held_out):
    for flag in ("train_dir", "init_weights"):
        assert "--mem=" in trainerd("slurm", f"--{flag}={held_out}/run").stdout
    assert "give --model" in trainerd("slurm", "--init_weights=/not/here", status=2).stderr


def test_a_paddle_config_may_give_its_provider_collections(photos, tmp_path):
    lines = [
        "extra = {'sizes': [16, 16],",
        "         'mean': (0.5,), 'more': dict(a={})}",
        "define_py_data_sources2('a.list', None, module='m', obj='o', args=extra)",
        "settings(batch_size=40)",
        "net = small_vgg(data_layer('x', 768), 3, 4)",
        "outputs(classification_cost(net, data_layer('y', 4)))",
    ]
    config = write(tmp_path / "net.py", "\n".join(lines))
    train({"config": config, "data_dir": photos, "num_batches": 1, "save_dir": tmp_path / "run"})
    assert metrics(tmp_path / "run", "done")
    write(config, config.read_text().replace("batch_size=40", "batch_size=[40]"))
    assert "line 4" in train({"config": config}, status=2).stderr


def test_hostile_names_reach_no_output(tmp_path):
    name = "a\x1b[2J\x7f\x9b\u202e\udcff"
    for i, (image, label) in enumerate(make_samples(16)):
        write(tmp_path / name / f"{name}{label}" / f"{i}{name}.jpg", image)
    run, page = tmp_path / f"run{name}", tmp_path / "report.html"
    job = ["--model=mlp", "--data_dir", tmp_path / name, "--train_dir", run, "--device=cpu"]
    results = [
        trainerd(*job, "--num_batches=1", "--validation_fraction=0.5"),
        trainerd(*job, "--eval"),
        trainerd(*job, f"--freeze={name}", status=2),
        trainerd("report", run, "--output", page),
        trainerd("slurm", *job),
    ]
    texts = [text for result in results for text in (result.stdout, result.stderr)]
    for text in [*texts, page.read_text(), (run / "metrics.jsonl").read_text()]:
        assert not set(text) & set("\x1b\x7f\x9b\u202e\udcff")
    word = re.search(r"\$'--data_dir.*'", results[-1].stdout)[0]
    spelled = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True, check=True)
    assert spelled.stdout == b"--data_dir=" + bytes(tmp_path / name)
