"""What a newcomer meets first: the help, typing mistakes, recipes and pipes."""

import json
import shutil
import subprocess

import pytest

from jobs import DEADLINE_SECONDS, ROOT, TRAINERD, metrics, mpirun, refusal_of, train, trainerd


def test_the_bare_program_lists_the_commands_with_three_examples():
    listing = trainerd("help").stdout
    bare = trainerd(status=2)
    assert bare.stdout == listing and "--model" in bare.stderr
    assert len(listing.split("Examples:\n")[1].split("\n\n")[0].splitlines()) == 3
    names = trainerd("help", "--names").stdout.splitlines()
    assert {"data pack", "predict", "status", "k8s"} <= set(names) and "relay" not in names
    for name in names:
        assert f"\n  trainerd {name} " in listing
        text = trainerd(*name.split(), "--help").stdout
        assert f"Example:\n  trainerd {name} " in text
        assert text == trainerd("help", *name.split()).stdout


def test_the_bare_program_still_takes_its_role_from_a_launcher():
    config = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "evaluator", "index": 0}}
    assert "nothing to do" in trainerd(env={"TF_CONFIG": json.dumps(config)}).stderr
    assert "--model" in refusal_of(launcher=mpirun(2))


def test_help_leads_with_the_common_flags():
    text = trainerd("--help").stdout
    common = text.split("Common flags:\n")[1].split("\n\n")[0]
    assert text.index("\n  --") > text.index("Common flags:")
    for flag in ("model", "data_dir", "train_dir", "global_batch_size", "init_learning_rate"):
        assert f"  --{flag} " in common


@pytest.mark.parametrize(
    ("word", "guess"),
    [
        ("predcit", "`trainerd predict`"),
        ("stats", "`trainerd status`"),
        ("fetch", "`trainerd data fetch`"),
        ("train", None),
        ("--epochs=1", "--num_epochs"),
        ("--loss=mse", None),
    ],
)
def test_a_suggestion_is_made_only_when_it_is_close(word, guess):
    message = refusal_of(word)
    assert f"Did you mean {guess}?" in message if guess else "Did you mean" not in message


def test_a_recipe_is_found_from_any_folder_and_yields_to_other_flags(data, tmp_path):
    flags = {"num_batches": 2, "weight_decay": 0.5, "recipe": "mnist"}
    train(flags | {"data_dir": data, "train_dir": "run"}, cwd=tmp_path)
    saved = (tmp_path / "run/flags").read_text().splitlines()
    assert {"--model=lenet", "--optimizer=adamw", "--weight_decay=0.5"} <= set(saved)
    assert metrics(tmp_path / "run", "done")[0]["step"] == 2
    message = refusal_of("--recipe=mnst")
    assert all(file.stem in message for file in ROOT.glob("recipes/*.flags"))


def test_a_recipe_is_not_spent_on_synthetic_data():
    assert "--recipe needs --data_dir" in refusal_of("--recipe=mnist", "--num_batches=1")


def test_a_recipe_travels_as_its_flags():
    for words in (["slurm"], ["k8s", "--image=x"]):
        text = trainerd(*words, "--recipe=mnist", "--data_dir=/data/m", "--device=cpu").stdout
        assert "--optimizer=adamw" in text and "--recipe" not in text


def test_a_bundle_finds_its_recipes(tmp_path):
    (tmp_path / "bin").mkdir()
    program = shutil.copy(TRAINERD, tmp_path / "bin")
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/own.flags").write_text("--model=mlp\n--data_dir=/data\n")
    assert "--model=mlp" in trainerd("slurm", "--recipe=own", program=program).stdout


def test_a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not(job, photos):
    train(job | {"num_batches": 1})
    for words in (["predict", job["train_dir"], photos], ["models"], ["--help"]):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([TRAINERD, *words], **pipes) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait(DEADLINE_SECONDS)) == (b"", 0)
        with open("/dev/full", "w") as full:
            result = subprocess.run([TRAINERD, *words], stdout=full, stderr=subprocess.PIPE)
        assert result.returncode == 1 and b"No space left" in result.stderr
