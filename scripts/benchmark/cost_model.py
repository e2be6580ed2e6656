"""Predicts a step's time on several hosts from its time on one, and the network's speed.

The backward pass reaches each layer in proportion to its arithmetic. Its gradient, or its factors,
then queue for the link. A sum over H hosts sends 2 (H - 1) / H of its bytes from each.

test_cost_model.py checks that the rules for what a layer sends are the product's.
"""

import math
from dataclasses import dataclass, replace

from benchmark.cases import RESNET
from benchmark.layers import Layer, layers_of

PAYLOAD_SHARE = 1448 / 1514  # TCP's payload is this share of an Ethernet frame.
LATENCY_SECONDS = 50e-6
FEWEST_BUCKET_BYTES, MOST_BUCKET_BYTES = 256 << 10, 16 << 20
FORWARD_SHARE = 1 / 3
FACTOR_FLOPS = 50e9
FLOPS_PER_BYTE_OF_A_FAST_LINK = 128

GPU_SPEED = 2470  # This is the published images/s of ResNet-50 on one A100, in half precision.
GPU_BATCH_SIZE, GPUS_ON_A_HOST = 64, 4


@dataclass(frozen=True)
class Job:
    model: str
    batch_size: int  # This is one worker's batch.
    compute_seconds: float
    wire_is_bf16: bool = False
    exchanges_factors: bool = True
    overlaps: bool = True
    powersgd_rank: int = 0

    @property
    def value_bytes(self) -> int:
        return 2 if self.wire_is_bf16 else 4


@dataclass(frozen=True)
class Network:
    """These describe a sum over all workers, as a run's log does."""

    workers: int
    latency_seconds: float
    bytes_per_second: float

    @staticmethod
    def of_hosts(hosts: int, workers_on_each: int, bits_per_second: float) -> "Network":
        return Network(
            hosts * workers_on_each,
            2 * math.ceil(math.log2(hosts)) * LATENCY_SECONDS,
            bits_per_second / 8 * PAYLOAD_SHARE * hosts / (2 * (hosts - 1)),
        )

    def bucket_bytes(self) -> float:
        wanted = 8 * self.latency_seconds * self.bytes_per_second
        return min(max(wanted, FEWEST_BUCKET_BYTES), MOST_BUCKET_BYTES)

    def sum_seconds(self, size: float) -> float:
        return size / self.bytes_per_second + size / self.bucket_bytes() * self.latency_seconds


def factor_flops(job: Job, network: Network, layer: Layer) -> int:
    """Returns the arithmetic that the other workers' factors add."""
    return 2 * layer.weights * job.batch_size * (network.workers - 1)


def sends_factors(job: Job, network: Network, layer: Layer) -> bool:
    """This is the CPU's rule."""
    factors = job.batch_size * network.workers * layer.row
    if not job.exchanges_factors or job.powersgd_rank or not 0 < 2 * factors <= layer.weights:
        return False
    flops_per_byte = max(FLOPS_PER_BYTE_OF_A_FAST_LINK, FACTOR_FLOPS / network.bytes_per_second)
    saved_bytes = job.value_bytes * layer.weights - 4 * factors
    return factor_flops(job, network, layer) <= flops_per_byte * saved_bytes


def sent_bytes(job: Job, network: Network, layer: Layer) -> int:
    others = job.value_bytes * layer.others
    if sends_factors(job, network, layer):
        return others + 4 * job.batch_size * network.workers * layer.row
    low_rank = job.powersgd_rank * (layer.filters + layer.weights // layer.filters)
    is_compressed = 0 < 2 * low_rank <= layer.weights
    return others + job.value_bytes * (low_rank if is_compressed else layer.weights)


def step_seconds(job: Job, network: Network) -> float:
    layers = layers_of(job.model)
    seconds_per_flop = (1 - FORWARD_SHARE) * job.compute_seconds / sum(one.flops for one in layers)
    now = FORWARD_SHARE * job.compute_seconds
    link_free = 0.0 if job.overlaps else job.compute_seconds
    multiplying = 0.0
    for layer in reversed(layers):
        now += layer.flops * seconds_per_flop
        link_free = max(link_free, now) + network.sum_seconds(sent_bytes(job, network, layer))
        if sends_factors(job, network, layer):
            multiplying += factor_flops(job, network, layer) / FACTOR_FLOPS
    return link_free + multiplying


def report_predictions() -> None:
    rates = (1, 10, 25, 100)
    plain = Job(RESNET, GPU_BATCH_SIZE, GPU_BATCH_SIZE / GPU_SPEED)
    jobs = {
        "Whole gradients": plain,
        "`--wire_precision=bf16`": replace(plain, wire_is_bf16=True),
        "`--powersgd_rank=4`": replace(plain, powersgd_rank=4),
    }
    print(f"Predicted share of a perfect speed-up for {RESNET} on two hosts of four GPUs:\n")
    print(f"| Exchange | {' | '.join(f'{rate} Gbit/s' for rate in rates)} |")
    print("|---" * (1 + len(rates)) + "|")
    networks = [Network.of_hosts(2, GPUS_ON_A_HOST, rate * 1e9) for rate in rates]
    for name, job in jobs.items():
        cells = [f"{job.compute_seconds / step_seconds(job, one):.0%}" for one in networks]
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)
