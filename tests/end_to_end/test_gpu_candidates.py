"""How a GPU chooses among cuDNN's engines and among candidates, on the doubles."""

import re
import shutil

import pytest
from safetensors.torch import load_file

import oracle
from image_data import write
from jobs import metrics, mpirun, only_error, refusal, weights

NETWORK = """
layer { name: "stem" conv { filters: 8 size: 3 stride: 2 bias: false } }
layer { name: "bn1" batch_norm {} }
layer { relu {} }
layer { name: "conv" conv { filters: 8 size: 3 bias: false } }
layer { name: "bn2" batch_norm {} }
layer { relu {} }
layer { name: "fc" dense {} }
"""


@pytest.fixture
def small(job, tmp_path):
    return job | {"model": write(tmp_path / "net.pbtxt", NETWORK), "precision": "fp16"}


@pytest.fixture
def own_cache(gpu, tmp_path):
    """This cache knows that the card is right, and has no engines and no verdicts."""
    cache = tmp_path / "cache"
    ignored = shutil.ignore_patterns("candidate-*", "forward-*", "*-gradient-*")
    shutil.copytree(gpu.env["TRAINERD_CACHE"], cache, ignore=ignored)
    return {"TRAINERD_CACHE": cache}


def counts_in(log):
    form = r"candidates: (\d+) kept, (\d+) slower, (\d+) wrong, (\d+) not available, for training"
    (numbers,) = re.findall(form + r" \((\d+) new trial", log)
    names = ("kept", "slower", "wrong", "unavailable", "trials")
    return dict(zip(names, map(int, numbers), strict=True))


def test_a_wrong_and_a_slow_candidate_are_dropped_and_the_run_trains_rightly(
    gpu, small, own_cache, tmp_path
):
    def run(name, flags, **double):
        ops = tmp_path / f"{name}.txt"
        flags = small | flags | {"train_dir": tmp_path / name, "op_times_file": ops}
        return gpu.train(flags, **double).stderr, ops.read_text()

    healthy_log, healthy_ops = run("healthy", {"num_batches": 1})
    assert "conv + input norm + its gradients + moments" in healthy_ops
    assert counts_in(healthy_log)["wrong"] == 0

    faults = {"fault": "wrong-moments,slow-norm"} | own_cache
    log, ops = run("faulty", {"num_epochs": 2}, **faults)
    assert "moments" not in ops and "input norm" not in ops
    assert counts_in(log)["wrong"] == 2
    assert counts_in(log)["slower"] > counts_in(healthy_log)["slower"]
    assert re.search("wrong on this GPU.*moments in the convolution at stem: .* is off by", log)
    assert metrics(tmp_path / "faulty", "eval")[-1]["top1"] > 0.9

    run("first", {"num_batches": 1}, **faults)
    plain_log, plain_ops = run("plain", {"num_batches": 1, "gpu_candidates": False})
    assert "candidates:" not in plain_log and "+" not in plain_ops
    before = load_file(min((tmp_path / "plain").glob("checkpoints/*.safetensors")))
    got, expected = (
        load_file(tmp_path / name / "model.safetensors") for name in ("first", "plain")
    )
    assert max(oracle.update_errors(before, got, expected).values()) < 0.003


def test_a_second_start_times_and_compiles_nothing(gpu, small, own_cache, tmp_path):
    def run(name):
        flags = small | {"num_batches": 2, "train_dir": tmp_path / name}
        return gpu.train(flags, trace=1, **own_cache).stderr

    first, second = run("first"), run("second")
    assert counts_in(first)["trials"] > 0
    assert counts_in(second) == counts_in(first) | {"trials": 0}
    for work in ("trace: timed", "trace: compiled"):
        assert work in first and work not in second


def test_a_deterministic_run_keeps_its_candidates_without_timing(gpu, small, own_cache, tmp_path):
    small |= {"deterministic": True, "num_batches": 3, "global_batch_size": 16}
    log = gpu.train(small, trace=1, fault="slow-norm", **own_cache).stderr
    assert "trace: timed" not in log
    assert counts_in(log)["kept"] > 0 and counts_in(log)["slower"] == 0
    gpu.train(small | {"train_dir": tmp_path / "two"}, mpirun(2), cards="90,90")
    assert weights(tmp_path / "two") == weights(small["train_dir"])
    log = gpu.train(small | {"num_batches": 4, "gpu_candidates": False}).stderr
    assert re.search("warning: the run began on .* resumes on .* without candidates", log)


def test_a_candidate_that_stops_the_gpu_is_left_out_of_the_next_run(gpu, small, own_cache):
    small["num_batches"] = 1
    faults = {"fault": "crash-norm-gradients"} | own_cache
    message = only_error(gpu.train(small, status=1, **faults).stderr)
    assert re.search("trial of the candidate \"batch norm's gradients.* again", message)
    assert counts_in(gpu.train(small, **faults).stderr)["wrong"] == 1


@pytest.mark.parametrize(
    ("model", "batch_size"), [("resnet50_v1.5", 256), ("mobilenet", 256), ("inception3", 128)]
)
def test_a_run_of_real_size_uses_its_candidates(gpu, own_cache, tmp_path, model, batch_size):
    flags = {"model": model, "batch_size": batch_size, "op_times_file": tmp_path / "ops.txt"}
    log = gpu.train(flags | {"num_batches": 1, "num_warmup_batches": 0}, dry=1, **own_cache).stderr
    assert "warning" not in log and counts_in(log)["kept"] > 0
    assert "conv + moments" in (tmp_path / "ops.txt").read_text()


def test_op_times_name_every_layer_in_both_passes(gpu, small, tmp_path):
    small |= {"num_batches": 1, "gpu_candidates": False, "op_times_file": tmp_path / "ops.txt"}
    gpu.train(small)
    totals, ops = (tmp_path / "ops.txt").read_text().split("\n\n")
    rows = [line.split(maxsplit=6) for line in ops.splitlines()[1:]]
    for layer in ("conv: stem", "batch norm: bn1", "conv: conv", "dense: fc", "weights"):
        assert [row[5] for row in rows if row[6] == layer] == ["forward", "backward"]
    (whole,) = (line.split() for line in totals.splitlines() if line.endswith("all"))
    assert float(whole[0]) == pytest.approx(sum(float(row[0]) for row in rows), abs=0.01) != 0
    assert float(whole[1]) > 0

    nowhere = small | {"num_batches": 2, "op_times_file": tmp_path / "no/ops.txt"}
    assert "--op_times_file" in gpu.refusal(nowhere)

    (tmp_path / "link").symlink_to(tmp_path / "target")
    evaluation = {key: small[key] for key in ("data_dir", "train_dir")} | {"eval": True}
    assert "warning" not in gpu.train(evaluation | {"op_times_file": tmp_path / "link"}).stderr
    assert "forward" in (tmp_path / "target").read_text()


def test_tf32_takes_tensor_cores_on_the_cards_that_have_it(gpu, small, tmp_path):
    small |= {"deterministic": True, "num_batches": 2, "optimizer": "sgd"}
    engines = {}
    for precision in ("fp32", "tf32"):
        flags = small | {"precision": precision, "train_dir": tmp_path / precision}
        engines[precision] = set(re.findall("engine (.*)", gpu.train(flags, trace=1).stderr))
    assert engines == {"fp32": {"fallback"}, "tf32": {"tensor core"}}
    before = load_file(min((tmp_path / "fp32").glob("checkpoints/*.safetensors")))
    got, expected = (load_file(tmp_path / name / "model.safetensors") for name in engines)
    assert 1e-5 < oracle.update_errors(before, got, expected)["fc.weight"] < 0.01

    small["precision"] = "tf32"
    assert "sm_75, which has no tf32" in gpu.refusal(small, cards="75")
    assert "CPU has no tf32" in refusal(small)


def test_plans_are_timed_once_and_a_damaged_cache_is_made_anew(gpu, own_cache):
    def run(**flags):
        job = {"model": "lenet", "image_size": 4, "batch_size": 3, "precision": "fp16"}
        job |= {"num_batches": 1, "num_warmup_batches": 1}
        log = gpu.train(job | flags, trace=1, **own_cache).stderr
        step = log.split("for training")[-1]
        return set(re.findall("trace: engine (.*)", step)), "trace: timed" in log

    fastest = {"fast and unordered", "fast and unordered, fused"}
    assert run() == (fastest, True)
    assert run() == (fastest, False)
    for damage in (b"", b"1", b"00000000\n999\n", b"\0\0"):
        for path in own_cache["TRAINERD_CACHE"].glob("gpu/*/*-fp16-3x*"):
            path.write_bytes(damage)
        assert run() == (fastest, True)
    assert run(deterministic=True) == ({"tensor core", "tensor core, fused"}, False)
    assert run(deterministic=True, precision="fp32")[0] == {"fallback", "fallback, fused"}
    assert run(precision="bf16")[0] == {"fast and unordered"}
