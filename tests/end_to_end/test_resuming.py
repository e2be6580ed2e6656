"""What a resumed run takes from its folder, and what it lets change."""

import re
import shutil

from jobs import checkpoint_steps, contents, metrics, only_error, refusal, train


def test_a_short_command_keeps_the_checkpoints_that_the_run_was_to_keep(job):
    train(job | {"num_batches": 6, "save_model_steps": 1, "max_ckpts_to_keep": 0})
    train({"train_dir": job["train_dir"], "num_batches": 8})
    assert checkpoint_steps(job["train_dir"]) == [*range(9)]


def test_a_new_rate_keeps_the_schedule_and_every_change_is_named(job):
    schedule = {"init_learning_rate": 0.04, "cosine_decay": True, "minimum_learning_rate": 0.004}
    train(job | schedule | {"num_batches": 2})
    again = job | {"allow_changes": True, "display_every": 1}
    log = train(again | {"init_learning_rate": 0.004, "num_batches": 4}).stderr
    assert "--minimum_learning_rate was 0.004 and is now 0.0004" in log
    assert abs(metrics(job["train_dir"], "step")[0]["learning_rate"] - 0.0022) < 1e-9
    log = train(again | {"piecewise_learning_rate_schedule": 0.01, "num_batches": 5}).stderr
    assert "--cosine_decay was true and is now false" in log


def test_a_change_that_cannot_be_allowed_is_not_offered(job):
    train(job | {"num_batches": 1})
    for change in ({"model": "mlp"}, {"num_classes": 12}):
        assert "--allow_changes" not in refusal(job | change)


def test_a_run_from_given_weights_can_move(job, tmp_path):
    train(job | {"num_batches": 1})
    for home in ("here", "there"):
        (tmp_path / home).mkdir()
        start = shutil.copy(job["train_dir"] / "model.safetensors", tmp_path / home)
        train(job | {"init_weights": start, "train_dir": tmp_path / "tuned", "num_batches": 1})


def test_a_checkpoint_that_no_rate_can_save_is_named(job):
    train(job | {"init_learning_rate": 1000, "save_model_steps": 1}, status=1)
    gently = job | {"init_learning_rate": 1e-30, "allow_changes": True, "num_batches": 20}
    (path,) = re.findall(r"Remove (\S+)", only_error(train(gently, status=1).stderr))
    assert path.endswith(f"{checkpoint_steps(job['train_dir'])[-1]}.safetensors")


def test_files_of_another_tool_are_not_overwritten(job):
    job["train_dir"].mkdir()
    for name in ("metrics.jsonl", "flags", "cluster.json"):
        (job["train_dir"] / name).write_text("mine\n")
        assert name in refusal(job | {"num_batches": 1})
        assert contents(job["train_dir"])[job["train_dir"] / name] == b"mine\n"
        (job["train_dir"] / name).unlink()


def test_eval_takes_the_weights_that_it_is_given(job, tmp_path):
    train(job | {"num_batches": 1})
    assert "nothing" in refusal(job | {"eval": True, "init_weights": tmp_path / "nothing"})


def test_weights_of_a_model_with_the_same_tensors_are_refused(job):
    train(job | {"model": "resnet50", "num_batches": 1, "max_ckpts_to_keep": 1})
    given = {"init_weights": job["train_dir"] / "model.safetensors", "train_dir": None}
    assert "of resnet50," in refusal(job | given | {"model": "resnet50_v1.5", "eval": True})
