"""The benchmark's cost model has the product's rules for what each layer sends."""

import re

import pytest

from benchmark.cost_model import Job, Network, sends_factors, sent_bytes
from benchmark.layers import layers_of
from jobs import mpirun, train

ONE_STEP = {"num_batches": 1, "num_warmup_batches": 0, "num_intra_threads": 1}
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20}


def network_in(log):
    latency, speed = re.search(r"network: (\S+) ms latency, (\d+) MB/s", log).groups()
    return Network(2, float(latency) / 1e3, float(speed) * 1e6)


# fc1 and fc2 halve their bytes up to global batches of 220 and of 169. In bf16 the smaller saving
# stops repaying the arithmetic sooner, at a size that depends on the network.
@pytest.mark.parametrize(
    ("batch_size", "wire"), [(84, "fp32"), (85, "fp32"), (111, "fp32"), (8, "bf16"), (110, "bf16")]
)
def test_the_same_layers_send_their_factors(batch_size, wire):
    flags = {"model": "lenet", "batch_size": batch_size, "wire_precision": wire}
    log = train(ONE_STEP | flags, mpirun(2)).stderr
    job, network = Job("lenet", batch_size, 1, wire == "bf16"), network_in(log)
    expected = {layer.name for layer in layers_of("lenet") if sends_factors(job, network, layer)}
    named = re.search(r"with the factors of (.*)", log)
    assert set(named[1].split(", ") if named else []) == expected


@pytest.mark.parametrize(("model", "rank"), [("lenet", 16), ("mobilenet", 4)])
def test_powersgd_sends_the_same_bytes(model, rank):
    flags = {"model": model, "batch_size": 2, "powersgd_rank": rank, "powersgd_start": 0}
    log = train(ONE_STEP | flags).stderr
    sizes = re.search(r"a step sums (\S+) (\S+) in place of (\S+) (\S+)", log)
    for job, (number, unit) in (
        (Job(model, 2, 1, powersgd_rank=rank), sizes.group(1, 2)),
        (Job(model, 2, 1, exchanges_factors=False), sizes.group(3, 4)),
    ):
        predicted = sum(sent_bytes(job, Network(1, 0, 1), layer) for layer in layers_of(model))
        assert predicted == pytest.approx(float(number) * UNITS[unit], rel=0.02)
