"""Every training flag changes what a run does, is refused, or gets a warning that it has no effect.

A new flag fails here until it has a row in VALUES, or a reason to be in EXEMPT.
"""

import re
import shutil

import numpy as np
import pytest

from image_data import NAMES, encoded, write
from jobs import command, metrics, started, trainerd, weights

# Each value differs from the default, and from that of every job below.
VALUES = {
    "num_warmup_batches": 1,
    "batch_size": 2,
    "global_batch_size": 8,
    "seed": 5,
    "image_size": 20,
    "image_channels": 1,
    "num_classes": 7,
    "weights_key": "ema",
    "model_args": "norm_eps=0.1",
    "checkpoint": "best",
    "freeze": "body",
    "fit_head": True,
    "fine_tune": True,
    "feature_cache_gb": 1,
    "fold": 1,
    "disable_dropout": True,
    "dropout_rate": 0.3,
    "drop_path_rate": 0.3,
    "eval_interval_secs": 1,
    "eval_dir": "events",
    "eval_during_training_every_n_steps": 1,
    "eval_during_training_at_specified_steps": 1,
    "eval_during_training_every_n_epochs": 0.1,
    "eval_during_training_at_specified_epochs": 0.1,
    "keep_best": False,
    "stop_at_top_1_accuracy": 0,
    "validation_fraction": 0.5,
    "class_weights": "balanced",
    "decode": "gpu",
    "background": "white",
    "input_mean": 0.1,
    "input_std": 0.1,
    "mirror": "http://127.0.0.1:1",
    "cache_size_gb": 1,
    "crop": "squash",
    "crop_min_area": 0.9,
    "crop_padding": 1,
    "flip": False,
    "auto_augment": "trivial_augment",
    "rand_augment_magnitude": 3,
    "rand_augment_ops": 4,
    "color_jitter": 0.5,
    "hue_jitter": 0.3,
    "random_erasing": 1,
    "mixup": 1,
    "cutmix": 1,
    "label_smoothing": 0.2,
    "eval_crop_fraction": 0.5,
    "eval_crop_mode": "squash",
    "interpolation": "bicubic",
    "optimizer": "rmsprop",
    "weight_decay": 0.3,
    "decay_vectors": False,
    "layer_decay": 0.5,
    "momentum": 0.5,
    "nesterov": False,
    "rmsprop_decay": 0.5,
    "rmsprop_momentum": 0.5,
    "rmsprop_epsilon": 0.5,
    "adam_beta1": 0.5,
    "adam_beta2": 0.5,
    "adam_epsilon": 0.5,
    "lars_trust": 0.5,
    "gradient_clip": 1e-5,
    "gradient_clip_norm": 1e-5,
    "ema_decay": 0.5,
    "init_learning_rate": 0.003,
    "num_learning_rate_warmup_epochs": 3,
    "num_epochs_per_decay": 0.1,
    "learning_rate_decay_factor": 0.5,
    "cosine_decay": True,
    "minimum_learning_rate": 0.001,
    "piecewise_learning_rate_schedule": "0.003;1;0.001",
    "display_every": 1,
    "print_training_accuracy": True,
    "loss_type_to_report": "base_loss",
    "trace_file": "trace.json",
    "save_model_steps": 1,
    "max_ckpts_to_keep": 1,
    "precision": "fp16",
    "gpu_exchange": "host",
    "cuda_graphs": False,
    "gpu_candidates": False,
    "op_times_file": "ops.txt",
    "data_format": "NHWC",
    "overlap_exchange": False,
    "wire_precision": "bf16",
    "powersgd_start": 1,
    "exchange_timeout_secs": 999,
    "peer_timeout_secs": 9,
    "min_workers": 2,
    "max_restarts": 1,
    "compare_weights_secs": 1,
    "variable_update": "replicated",
    "max_staleness": 1,
    "interface": "lo",
    "port_range": "20000-30000",
    "encrypt_tensors": False,
    "task_index": 1,
}

# These choose the job itself, or show only in long runs, in speed, in rounding or on other hosts.
EXEMPT = """
    model recipe flagfile data_dir train_data validation_data train_dir num_epochs num_batches
    init_weights eval allow_changes deterministic early_stopping_patience save_model_secs
    device check_gpu num_intra_threads exchange_factors cross_replica_sync local_workers num_gpus
    powersgd_rank num_ps job_name worker_hosts ps_hosts hosts hostfile ssh_command daemon_port env
    folds
"""
# A benchmark warns of these. What they do to data is tested with the data.
DATA_VALUES = {
    "image_root": ".",
    "label_from": "folder",
    "path_column": 1,
    "label_column": 2,
    "split_column": "none",
    "group_column": 3,
    "class_names": "names.txt",
    "task": "classification",
    "pixel_range": "0,4095",
    "max_bad_records": 1,
    "read_ahead_mb": 1,
    "read_timeout_secs": 9,
    "cache_dir": "cache",
}

MODEL = """name: "tiny" image_size: 8
layer { name: "conv" conv { filters: 4 size: 3 } }
layer { relu {} }
%s
layer { name: "fc" dense {} }
"""
SHORT = {"batch_size": 4, "num_batches": 4, "num_intra_threads": 1, "train_dir": "run"}
JOBS = {
    "photographs": SHORT | {"image_size": 12, "optimizer": "momentum"},
    "benchmark": SHORT | {"num_classes": 3, "num_warmup_batches": 0, "optimizer": "adam"},
}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Unbalanced classes of translucent images, whose sizes differ as those of photographs do."""
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for split, count in (("train", 7), ("val", 4)):
        for i in range(count):
            pixels = random.integers(0, 256, (16 + i, 24, 4), np.uint8)
            write(folder / f"{split}/{NAMES[i % 3]}/{i}.png", encoded(pixels, "PNG"))
    return folder


def outcome(flags, folder):
    """Returns the exit status, the log, and all that the run left that does not depend on time."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with started(flags, cwd=folder) as run:
        if run.wait() != 0:
            return run.process.returncode, run.log, None
        records = [(r["event"], r["step"], r.get("loss")) for r in metrics(folder / "run")]
        files = {
            path.relative_to(folder) for path in folder.rglob("*") if "tfevents" not in path.name
        }
        columns = re.findall(r"top_1_accuracy|base_loss", run.output)
        saved = weights(folder / "run")
        tensors = saved[8 + int.from_bytes(saved[:8], "little") :]
        return 0, run.log, (tensors, records, files, columns)


def test_every_flag_has_a_row():
    listed = set(re.findall(r"^  --(\w+)", trainerd("--help").stdout, re.MULTILINE))
    assert listed == {*VALUES, *DATA_VALUES, *EXEMPT.split()}


@pytest.mark.parametrize("name", JOBS)
def test_a_flag_gets_a_warning_exactly_if_it_has_no_effect(name, pictures, tmp_path):
    is_benchmark = name == "benchmark"
    model = write(tmp_path / "tiny.pbtxt", MODEL % ("" if is_benchmark else "layer { dropout {} }"))
    job = JOBS[name] | {"model": model} | ({} if is_benchmark else {"data_dir": pictures})
    status, log, plain = outcome(job, tmp_path / "job")
    assert status == 0 and "no effect" not in log, log
    wrong = {}
    # A benchmark neither crops nor flips by default.
    values = VALUES | (DATA_VALUES | {"crop": "pad", "flip": True} if is_benchmark else {})
    for flag, value in values.items():
        status, log, result = outcome(job | {flag: value}, tmp_path / "job")
        is_noticed = re.search(rf"--{flag}\b.* no effect", log) is not None
        if status != 0:
            if status != 2 or f"--{flag}" not in log:
                wrong[flag] = log
        elif is_noticed != (result == plain):
            wrong[flag] = "has a false warning" if is_noticed else "does nothing, in silence"
    assert not wrong, "\n".join(f"--{flag} {fault}" for flag, fault in wrong.items())


def test_a_runs_own_flags_file_brings_no_warning(job, tmp_path):
    first = command(job | {"num_batches": 1, "optimizer": "sgd", "momentum": 0.9})
    assert "--momentum has no effect" in trainerd(*first[1:]).stderr
    again = ["--flagfile", job["train_dir"] / "flags", "--train_dir", tmp_path / "again"]
    log = trainerd(*again, "--local_workers=2", "--adam_beta1=0.9").stderr
    assert re.findall(r"warning: (.*) no effect", log) == ["--adam_beta1 has"]
