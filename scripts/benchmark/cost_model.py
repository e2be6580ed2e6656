"""Predicts a step's time on several hosts from its time on one, and the network's speed.

The backward pass reaches each layer in proportion to its arithmetic. Its gradient, or its factors,
then queue for the link. A sum over H hosts sends 2 (H - 1) / H of its bytes from each.
"""

import math
from dataclasses import dataclass

from benchmark.layers import layers_of

PAYLOAD_SHARE = 1448 / 1514  # TCP's payload is this share of an Ethernet frame.
LATENCY_SECONDS = 50e-6
FEWEST_BUCKET_BYTES, MOST_BUCKET_BYTES = 256 << 10, 16 << 20
FORWARD_SHARE = 1 / 3
FLOPS_PER_BYTE_OF_A_FAST_LINK = 128

# These are published speeds of one A100 in half precision, in images/s.
GPU_SPEEDS = {"resnet50_v1.5": 2470, "inception3": 1222, "vgg16": 1190}
GPU_BATCH_SIZE, GPUS_ON_A_HOST, GPU_FACTOR_FLOPS = 64, 4, 5e12


@dataclass(frozen=True)
class Job:
    model: str
    batch_size: int  # This is one worker's batch.
    compute_seconds: float
    wire_is_bf16: bool = False
    exchanges_factors: bool = True
    overlaps: bool = True
    factor_flops: float = 50e9
    factor_bytes: int = 4


@dataclass(frozen=True)
class Cluster:
    hosts: int
    workers_on_each: int
    bits_per_second: float

    def sum_seconds(self, size: float) -> float:
        rate = self.bits_per_second / 8 * PAYLOAD_SHARE * self.hosts / (2 * (self.hosts - 1))
        latency = 2 * math.ceil(math.log2(self.hosts)) * LATENCY_SECONDS
        bucket = min(max(8 * latency * rate, FEWEST_BUCKET_BYTES), MOST_BUCKET_BYTES)
        return size / rate + size / bucket * latency


def step_seconds(job: Job, cluster: Cluster) -> float:
    layers = layers_of(job.model)
    samples = job.batch_size * cluster.hosts * cluster.workers_on_each
    flops_per_byte = max(FLOPS_PER_BYTE_OF_A_FAST_LINK, job.factor_flops * cluster.sum_seconds(1))
    seconds_per_flop = (1 - FORWARD_SHARE) * job.compute_seconds / sum(one.flops for one in layers)
    now = FORWARD_SHARE * job.compute_seconds
    link_free = 0.0 if job.overlaps else job.compute_seconds
    multiplying = 0.0
    for layer in reversed(layers):
        now += layer.flops * seconds_per_flop
        size = layer.weights * (2 if job.wire_is_bf16 else 4)
        # This follows the rule in daemon/train/step/buckets.cpp.
        factors = samples * layer.row
        extra_flops = 2 * layer.weights * (samples - job.batch_size)
        is_cheaper = extra_flops <= flops_per_byte * (size - 4 * factors)
        if job.exchanges_factors and 0 < 2 * factors <= layer.weights and is_cheaper:
            size = factors * job.factor_bytes
            multiplying += extra_flops / job.factor_flops
        link_free = max(link_free, now) + cluster.sum_seconds(size)
    return link_free + multiplying


def report_predictions() -> None:
    rates = (10, 25, 100)
    print("Predicted share of a perfect speed-up, with fp32 and with bf16 on the wire:\n")
    print(f"| Model | GPUs | {' | '.join(f'{rate} Gbit/s' for rate in rates)} |")
    print("|---|---|---|---|---|")
    for model, speed in GPU_SPEEDS.items():
        alone = GPU_BATCH_SIZE / speed
        jobs = [
            Job(model, GPU_BATCH_SIZE, alone, bf16, factor_flops=GPU_FACTOR_FLOPS, factor_bytes=2)
            for bf16 in (False, True)
        ]
        for gpus in (8, 64, 512):
            clusters = [
                Cluster(gpus // GPUS_ON_A_HOST, GPUS_ON_A_HOST, rate * 1e9) for rate in rates
            ]
            cells = [
                ", ".join(f"{alone / step_seconds(job, cluster):.0%}" for job in jobs)
                for cluster in clusters
            ]
            print(f"| {model} | {gpus} | {' | '.join(cells)} |")
    print(flush=True)
