"""Low-rank gradients, against the algorithm written out in PyTorch."""

import os
import re
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import oracle
from benchmark.overlap import TWO_HOSTS, can_shape_a_link
from faults import ENDLESS, members, wait_for_change, wait_for_steps
from gpu_double import WARM_UP
from idx_data import write_data_set
from image_data import write
from jobs import ROOT, metrics, mpirun, refusal, started, train

RANK, START, STEPS, RATE = 3, 1, 5, 0.05
SAMPLE = ROOT / "tests/samples/checkpoint-v2.safetensors"
WITH_NORM = """name: "tiny" image_size: 4
layer { name: "conv" conv { filters: 8 size: 3 } }
layer { name: "bn" batch_norm {} }
layer { relu {} }
layer { name: "fc" dense {} }
"""


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("few"), training=20, validation=4, side=12)


@pytest.fixture
def low_rank(few, tmp_path):
    """Each step takes all of the data, so the order of the samples does not matter."""
    flags = {"model": "lenet", "data_dir": few, "train_dir": tmp_path / "run", "batch_size": 8}
    flags |= {"global_batch_size": 20, "num_batches": STEPS, "disable_dropout": True}
    flags |= {"optimizer": "sgd", "init_learning_rate": RATE, "weight_decay": 0}
    return flags | {"powersgd_rank": RANK, "powersgd_start": START}


def checkpoints(folder):
    paths = sorted(folder.glob("checkpoints/*"))
    return load_file(paths[0]), load_file(paths[-1])


def with_prefix(tensors, prefix):
    return {k.removeprefix(prefix): v.double() for k, v in tensors.items() if k.startswith(prefix)}


def errors_against_pytorch(flags):
    """These cover each tensor's whole update, and each sum of residuals."""
    path = flags["train_dir"] / "model.safetensors"
    first, last = checkpoints(flags["train_dir"])
    images, labels = oracle.inputs(path, flags["data_dir"], "train")
    net = oracle.without_dropout(oracle.twin(flags["model"], *images.shape[1:3])).double()
    net.load_state_dict({name: first[name] for name in net.state_dict()})
    qs = {name: q.T for name, q in with_prefix(first, f"powersgd_q{RANK}/").items()}
    residuals = dict.fromkeys(qs, 0)
    for step in range(STEPS):
        net.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        for name, weight in net.named_parameters():
            gradient = weight.grad
            if step >= START and name in qs:
                m = gradient.flatten(1) + residuals[name]
                p = torch.linalg.qr(m @ qs[name]).Q
                qs[name] = m.T @ p
                gradient = p @ qs[name].T
                residuals[name] = m - gradient
            weight.data -= RATE * gradient.view_as(weight)
    errors = oracle.update_errors(first, load_file(path), oracle.tensors(net))
    saved = with_prefix(last, "powersgd_residual/")
    assert saved.keys() == qs.keys() and len(qs) > 1
    for name, residual in residuals.items():
        error = (saved[name].flatten(1) - residual).norm() / residual.norm()
        errors[f"the residual of {name}"] = error.item()
    return errors


def assert_within(errors, tolerance):
    assert not {name: error for name, error in errors.items() if not error < tolerance}


@pytest.mark.parametrize(
    ("flags", "launcher"),
    [
        ({}, ()),
        ({}, mpirun(2)),
        ({"overlap_exchange": False}, mpirun(4)),  # One rank has no slice.
        ({"local_workers": 2}, ()),
        ({"local_workers": 3, "num_ps": 2}, ()),
    ],
)
def test_steps_match_pytorch_on_any_workers_and_exchange(low_rank, flags, launcher):
    log = train(low_rank | flags, launcher).stderr
    assert log.count(f"from step {START + 1} on, PowerSGD sends") == 1
    assert "compresses nothing" not in log
    assert_within(errors_against_pytorch(low_rank), 0.002)


def test_a_run_resumes_on_any_number_of_workers(low_rank):
    low_rank["max_ckpts_to_keep"] = 0
    train(low_rank | {"num_batches": 3, "save_model_steps": 1}, mpirun(3))
    train(low_rank | {"num_batches": 4, "local_workers": 2})
    train(low_rank)
    assert_within(errors_against_pytorch(low_rank), 0.002)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ({"precision": "fp32"}, 0.002),
        ({"precision": "fp32", "gpu_exchange": "host"}, 0.002),
        ({"precision": "fp16"}, 0.05),
    ],
)
def test_steps_on_gpus_match_pytorch(gpu, low_rank, flags, tolerance):
    low_rank["model"] = "mlp"
    gpu.train(low_rank | flags, mpirun(2), cards="90,90")
    assert_within(errors_against_pytorch(low_rank), tolerance)


def test_with_bf16_on_the_wire_the_residuals_keep_what_is_not_sent(gpu, low_rank, tmp_path):
    """Rounding turns P's weaker columns, so only the update plus the residual must agree."""
    low_rank |= {"model": "mlp", "precision": "fp32", "num_batches": START + 1}
    gpu.train(low_rank | {"wire_precision": "bf16"}, mpirun(2), cards="90,90")
    train(low_rank | {"powersgd_rank": 0, "powersgd_start": None, "train_dir": tmp_path / "whole"})
    first, last = checkpoints(low_rank["train_dir"])
    got, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "whole"))
    assert oracle.update_errors(first, got, expected)["fc1.weight"] > 0.05
    for name, residual in with_prefix(last, "powersgd_residual/").items():
        got[name] -= RATE * residual
    assert_within(oracle.update_errors(first, got, expected), 0.01)


def test_a_rank_that_compresses_nothing_gets_a_warning(low_rank, tmp_path):
    (tmp_path / "tiny.pbtxt").write_text(WITH_NORM)
    log = train(low_rank | {"model": tmp_path / "tiny.pbtxt", "powersgd_rank": 64}).stderr
    assert log.count("warning: --powersgd_rank=64 compresses nothing") == 1


def test_a_step_that_is_done_again_leaves_no_trace_in_the_residuals(gpu, low_rank):
    low_rank |= {"model": "mlp", "precision": "fp32", "exchange_timeout_secs": 6}
    fault = f"error {WARM_UP + 16}"
    log = gpu.train(low_rank, mpirun(2), cards="90,90", fault=fault).stderr
    assert log.index("PowerSGD sends") < log.index("doing the step again")
    assert_within(errors_against_pytorch(low_rank), 0.002)


def test_vectors_and_statistics_travel_whole_through_every_stage(low_rank, tmp_path):
    low_rank |= {"model": write(tmp_path / "net.pbtxt", WITH_NORM), "disable_dropout": None}
    low_rank |= {"num_batches": 1, "powersgd_rank": 1, "powersgd_start": 0, "ema_decay": 0.5}
    train(low_rank, mpirun(2))
    whole = {"powersgd_rank": 0, "powersgd_start": None, "train_dir": tmp_path / "whole"}
    train(low_rank | whole)
    (_, got), (before, expected) = map(checkpoints, (low_rank["train_dir"], tmp_path / "whole"))
    for name, tensor in expected.items():
        if name.endswith(("conv.weight", "fc.weight")):
            update = (got[name] - before[name]).flatten(1)
            assert torch.linalg.matrix_rank(update, rtol=1e-3) == 1, name
        elif name != "checksums":
            torch.testing.assert_close(got[name], tensor, msg=name)
    assert oracle.metadata(max((tmp_path / "whole").glob("checkpoints/*")))["format_version"] == "1"


def test_a_rank_above_the_gradients_own_loses_nothing(low_rank, tmp_path):
    """With 2 samples in a step, 2 of the 4 columns of a dense layer's P are only rounding."""
    low_rank |= {"model": "mlp", "batch_size": 2, "global_batch_size": 2, "num_batches": 10}
    train(low_rank | {"powersgd_rank": 4, "powersgd_start": 0})
    whole = {"powersgd_rank": 0, "powersgd_start": None, "train_dir": tmp_path / "whole"}
    train(low_rank | whole)
    got, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "whole"))
    assert_within(oracle.update_errors(checkpoints(tmp_path / "whole")[0], got, expected), 0.01)


def test_the_job_learns_on_while_a_worker_is_lost_and_comes_back(job):
    folder = job["train_dir"]
    job |= ENDLESS | {"model": "mlp", "local_workers": 3, "powersgd_rank": 2, "powersgd_start": 0}
    with started(job | {"compare_weights_secs": 0.1}) as run:
        run.wait_for_step(5)
        os.kill(members(folder)["worker 0"], signal.SIGKILL)
        wait_for_change(folder, "join", 3)
        wait_for_steps(folder, 40)
        run.process.terminate()
        assert run.wait() == 75 and "differ from" not in run.log, run.log
    assert metrics(folder, "eval")[-1]["top1"] > 0.9


def test_the_rank_changes_only_with_allow_changes(low_rank):
    train(low_rank | {"num_batches": 3})
    assert "powersgd_rank" in refusal(low_rank | {"powersgd_rank": 2})
    train(low_rank | {"powersgd_rank": 2, "num_batches": 4, "allow_changes": True})
    assert with_prefix(checkpoints(low_rank["train_dir"])[1], "powersgd_q2/")
    train(low_rank | {"powersgd_rank": 0, "powersgd_start": None, "allow_changes": True})
    assert not with_prefix(checkpoints(low_rank["train_dir"])[1], "powersgd")


def test_it_is_refused_where_it_cannot_work(low_rank):
    assert "--deterministic needs --powersgd_rank=0" in refusal(low_rank | {"deterministic": True})
    asynchronous = {"local_workers": 2, "cross_replica_sync": False}
    assert re.search("asynchronous.*--powersgd_rank=0", refusal(low_rank | asynchronous))


def test_a_checkpoint_of_version_2_opens_whole(few, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(SAMPLE, tmp_path / "checkpoints/step-000000002.safetensors")
    assert oracle.metadata(SAMPLE)["format_version"] == "2"
    # A run that has finished already still writes its last checkpoint again.
    train({"data_dir": few, "train_dir": tmp_path, "allow_changes": True})
    written, sample = checkpoints(tmp_path)[1], load_file(SAMPLE)
    assert (tmp_path / "checkpoints/step-000000002.safetensors").read_bytes() != SAMPLE.read_bytes()
    assert sample["powersgd_residual/fc.weight"].any()
    del written["checksums"], sample["checksums"]
    torch.testing.assert_close(written, sample, rtol=0, atol=0)


def test_a_slow_link_gets_a_warning_that_names_the_flag_and_its_gain():
    if not can_shape_a_link():
        pytest.skip("it takes network namespaces, `ip` and `tc`")
    job = {"model": "mlp", "batch_size": 512, "num_warmup_batches": 0, "num_intra_threads": 1}
    link = [TWO_HOSTS, "10mbit"]
    log = train(job | {"num_batches": 9}, link, env={}).stderr
    (gain,) = re.findall(r"the exchange is the limit.*--powersgd_rank=4 .* up to (\S+) times", log)
    assert float(gain) > 1.4
