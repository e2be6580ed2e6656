"""The command line of paddle_trainer."""

import re
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file

from idx_data import write_data_set
from jobs import ROOT, addresses, metrics, refusal_of, started, trainerd, weights

CONFIG = (ROOT / "tests/samples/paddle-config.txt").read_text()
FLAGS = ["--dot_period=1", "--log_period=2", "--test_all_data_in_one_period=1", "--use_gpu=0"]
GLOG = r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] "
ERROR = r"classification_error_evaluator=[\d.]+ "


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    demo = tmp_path_factory.mktemp("demo")
    write_data_set(demo / "data/raw_data", training=40, validation=20)
    (demo / "data/train.list").write_text("./data/raw_data/train\n")
    (demo / "vgg_16_mnist.py").write_text(CONFIG.replace("128", "16"))
    return demo / "vgg_16_mnist.py"


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("passes")
    words = [f"--config={config}", *FLAGS, "--trainer_count=1", "--num_passes=2"]
    return folder, trainerd(*words, f"--save_dir={folder}", cwd="/").stderr


def test_it_says_what_it_took_and_logs_as_paddle_does(run):
    folder, log = run
    took = "--global_batch_size=16 --init_learning_rate=0.1 --model=small_vgg --momentum=0.9"
    assert f"{took} --weight_decay=0.0005" in log.replace("5e-04", "0.0005")
    assert "change nothing in trainerd: --test_all_data_in_one_period\n" in log
    for number in range(2):
        lines = (
            rf"\.\n{GLOG} Batch=2 samples=32 AvgCost=[\d.]+ CurrentCost=[\d.]+ "
            rf"Eval: {ERROR} CurrentEval: {ERROR}\n"
            rf"\.{GLOG} Pass={number} Batch=3 samples=40 AvgCost=[\d.]+ Eval: {ERROR}\n"
            rf"{GLOG} Test samples=20 cost=[\d.]+ Eval: {ERROR}\n"
            rf"{GLOG}Saving parameters to {folder}/pass-0000{number}\n"
        )
        assert re.search(lines, log), log


def test_a_pass_has_paddles_files(run, config):
    folder = run[0] / "pass-00001"
    ours = load_file(run[0] / "model.safetensors")
    assert {"done", "path.txt", config.name} < {path.name for path in folder.iterdir()}
    for name, tensor in {
        "conv_9__.w0": ours["conv10.weight"],
        "batch_norm_10__.w2": ours["bn11.running_var"],
        "fc_layer_1__.w0": ours["fc2.weight"].T,
    }.items():
        header = struct.pack("<iIQ", 0, 4, tensor.size)
        assert (folder / f"___{name}").read_bytes() == header + np.ascontiguousarray(
            tensor
        ).tobytes()


def test_saved_passes_can_be_tested(run, config):
    folder, log = run
    words = [f"--config={config}", "--use_gpu=no", "--job=test", f"--save_dir={folder}"]
    tested = trainerd(*words, "--test_pass=0", "--num_passes=2").stderr
    costs = re.findall(r"Test samples=20 cost=(\S+)", log)
    assert re.findall(r"Pass=(\d) samples=20 AvgCost=(\S+)", tested) == [
        *zip("01", costs, strict=True)
    ]


def test_start_pass_goes_on_from_the_pass_before(run, config):
    folder = run[0]
    before = weights(folder)
    words = [f"--config={config}", *FLAGS, f"--save_dir={folder}", "--save_only_one"]
    log = trainerd(*words, "--start_pass=2", "--num_passes=2").stderr
    assert re.findall(r" Pass=(\d)", log) == ["2", "3"]
    assert sorted(path.name[-1] for path in folder.glob("pass-*")) == ["0", "1", "3"]
    assert weights(folder) == before
    assert "pass-00008" in refusal_of(*words, "--start_pass=9")


def test_each_init_model_path_starts_a_run_of_its_own(run, config, tmp_path):
    for start in (run[0], tmp_path):
        words = [f"--config={config}", *FLAGS, "--num_passes=1", f"--save_dir={tmp_path}"]
        assert " Pass=0 " in trainerd(*words, f"--init_model_path={start}/pass-00000").stderr


def test_two_trainers_share_a_step_of_two_batches(config, tmp_path):
    port = addresses(1).rpartition(":")[2]
    flags = {"config": config, "local": 0, "num_gradient_servers": 2, "num_passes": 1}
    flags |= {"pservers": "127.0.0.1,127.0.0.2", "port": port, "save_dir": tmp_path}
    with started(flags | {"trainer_id": 1}) as second, started(flags) as first:
        assert (first.wait(), second.wait()) == (0, 0), first.log
        assert " Pass=0 Batch=2 samples=40 " in first.log
    assert metrics(tmp_path, "membership")[0]["workers"] == 2
    assert (tmp_path / "pass-00000/done").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("small_vgg(", "vgg_16_network(", r"line 20 calls vgg_16_network\(\)"),
        ("MomentumOptimizer(0.9)", "AdamOptimizer()", r"line 13 .*AdamOptimizer"),
        (
            "batch_size=batch,",
            "batch_size=batch, learning_rate_decay_a=1,",
            "learning_rate_decay_a",
        ),
        ("batch = 128", "batch = int(open('/tmp/x').read())", "line 5"),
    ],
)
def test_any_other_config_is_refused_with_a_pointer(tmp_path, old, new, message):
    (tmp_path / "other.py").write_text(CONFIG.replace(old, new))
    error = refusal_of(f"--config={tmp_path}/other.py")
    assert re.search(message, error) and "model file" in error
