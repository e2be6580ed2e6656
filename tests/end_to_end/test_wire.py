"""What travels between workers: factors, bf16, and one sum for each host."""

import platform
import re
import sys

import pytest
import torch
from safetensors.torch import load_file

from benchmark.cases import ONLY_AVX2
from benchmark.machine import has_bf16
from benchmark.overlap import TWO_HOSTS, can_shape_a_link
from jobs import addresses, by_hand, command, metrics, mpirun, refusal, train, weights

LENET = {"model": "lenet", "batch_size": 4, "num_batches": 3, "num_warmup_batches": 0}
LENET |= {"optimizer": "momentum", "init_learning_rate": 0.01, "display_every": 1}
LENET_BYTES = 4 * 2_173_353
EXCHANGES = {"mpi": {}, "ps": {"variable_update": "parameter_server"}}


def trained(folder, flags, launcher=()):
    train(LENET | flags | {"train_dir": folder}, launcher)
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("extra", [{}, {"optimizer": "adam"}, {"gradient_clip_norm": 0.5}], ids=str)
def test_factors_give_the_update_of_the_whole_gradient(tmp_path, extra):
    # Three slices and a short one, on three workers.
    flags = {"global_batch_size": 14, "adam_epsilon": 1e-3} | extra
    whole = trained(tmp_path / "whole", flags | {"exchange_factors": False})
    for name, exchange in EXCHANGES.items():
        torch.testing.assert_close(trained(tmp_path / name, flags | exchange, mpirun(3)), whole)


def test_factors_and_bf16_are_fewer_bytes():
    def taken(flags):
        hosts = {"worker_hosts": addresses(2), "ps_hosts": addresses(1), "num_batches": 20}
        with by_hand(LENET | hosts | flags) as runs:
            assert [run.wait() for run in runs] == [0, 0, 0]
            assert ("the factors of fc2, fc1" in runs[0].log) == (not flags)
            log = runs[-1].log
        return int(re.search(r"took in (\d+) bytes", log)[1]) / (2 * 20 * LENET_BYTES)

    assert taken({"exchange_factors": False}) == pytest.approx(1, abs=0.03)
    assert taken({"exchange_factors": False, "wire_precision": "bf16"}) == pytest.approx(
        0.5, abs=0.03
    )
    assert taken({}) < 0.07


def test_bf16_on_the_wire_only_rounds_the_update(tmp_path):
    start = trained(tmp_path / "start", {"init_learning_rate": 0})["conv2.weight"]
    flags = {"num_batches": 1}
    exact = trained(tmp_path / "fp32", flags, mpirun(2))["conv2.weight"] - start
    for name, exchange in EXCHANGES.items():
        rounded = trained(tmp_path / name, flags | exchange | {"wire_precision": "bf16"}, mpirun(2))
        assert 1e-4 < (rounded["conv2.weight"] - start - exact).norm() / exact.norm() < 1e-2
    assert weights(tmp_path / "mpi") == weights(tmp_path / "ps")


@pytest.mark.parametrize("other", [{"deterministic": True}, {"cross_replica_sync": False}], ids=str)
def test_bf16_on_the_wire_is_refused_where_it_would_break_a_promise(other):
    assert "--wire_precision" in refusal(LENET | other | {"wire_precision": "bf16"})


@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize(
    ("flags", "share"), [({"deterministic": True}, 2), ({"wire_precision": "bf16"}, 0.5)], ids=str
)
def test_the_ranks_of_a_host_cross_the_network_as_one(tmp_path, exchange, flags, share):
    if not can_shape_a_link():
        pytest.skip("it takes network namespaces, `ip` and `tc`")
    job = {"exchange_factors": False, "global_batch_size": 16, "num_batches": 6}
    launcher = [TWO_HOSTS, "unshaped", sys.executable, "-m", "benchmark.on_link"]
    four = LENET | job | flags | EXCHANGES[exchange] | {"train_dir": tmp_path / "four"}
    output = train(four, launcher, env={"RANKS_ON_EACH": "2"}).stdout
    sent = [int(count) for count in re.findall(r"^\d+\t.*\tsent (\d+)$", output, re.M)]
    assert (sent[-1] - sent[0]) / 5 / LENET_BYTES == pytest.approx(share, rel=0.25)

    alone = trained(tmp_path / "alone", job | {"deterministic": True})
    if "deterministic" in flags:
        assert weights(tmp_path / "four") == weights(tmp_path / "alone")
    torch.testing.assert_close(
        load_file(tmp_path / "four/model.safetensors"), alone, atol=1e-3, rtol=0
    )


def test_the_cpu_trains_in_bf16_where_it_has_it_and_a_resumed_run_keeps_to_it(tmp_path):
    job = LENET | {"model": "resnet20", "train_dir": tmp_path / "bf16", "precision": "bf16"}
    assert "no fp16" in refusal(job | {"precision": "fp16"})
    mixed = [*mpirun(1), *command(job | {"precision": "fp32"}), ":", "-np", "1"]
    assert "--precision" in refusal(job, mixed)
    limited = refusal(job, env={"DNNL_MAX_CPU_ISA": "AVX2"})
    assert "no bf16" in limited and "$DNNL_MAX_CPU_ISA" in limited
    if not has_bf16():
        pytest.skip("this processor has no bf16")
    train(job | {"num_batches": 1})
    assert "bf16 products" in train(job | {"precision": None}).stderr
    train(job | {"train_dir": tmp_path / "fp32", "precision": "fp32"})
    ours, exact = (
        [step["loss"] for step in metrics(tmp_path / name, "step")] for name in ("bf16", "fp32")
    )
    assert ours != exact and ours == pytest.approx(exact, rel=0.02)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the limit names an x86 instruction set")
def test_the_limit_of_onednn_keeps_all_kernels_from_avx_512():
    assert "AVX-512" not in train(LENET, env=ONLY_AVX2).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the limit names an x86 instruction set")
def test_deterministic_workers_must_share_one_instruction_set():
    """The two workers describe their CPUs alike, so only the fingerprint tells them apart."""
    job = LENET | {"deterministic": True}
    first = command(job, ["env", "DNNL_MAX_CPU_ISA=AVX2"])
    mixed = [*mpirun(1), *first, ":", "-np", "1", "env", "DNNL_MAX_CPU_ISA=SSE41"]
    error = refusal(job, mixed)
    assert "--deterministic" in error
    assert len(set(re.findall(r"at level 0x[0-9a-f]+", error))) == 2
