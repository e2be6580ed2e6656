"""Measures PowerSGD's bytes and speed on a slow link, beside DDP with and without its own hook."""

import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from benchmark.cases import CASES, RESNET, Case
from benchmark.compare import own_command, peer_command
from benchmark.cost_model import Job, Network, step_seconds
from benchmark.measure import verdict, with_range
from benchmark.wire import BITS_PER_SECOND, RATE, Step, measure_on_link

RANK = 4
MOST_BYTES, LEAST_SHARE_OF_UNSHAPED, LEAST_SPEED = 1 / 40, 0.85, 1.4


@dataclass(frozen=True)
class Contest:
    case: Case
    threads: int

    def ours(self, rate: str, rank: int, *flags: str) -> Step:
        flags += (f"--batch_size={self.case.batch_size // 2}", f"--powersgd_rank={rank}")
        flags += ("--powersgd_start=0",) if rank > 0 else ()
        return measure_on_link(rate, own_command(self.case, self.threads, *flags))

    def ddp(self, rate: str, *flags: str) -> Step:
        with tempfile.TemporaryDirectory() as folder:
            flags += (f"--store={folder}/store", "--rank={rank}")
            return measure_on_link(
                rate, peer_command(self.case, "ddp-channels-last", self.threads, *flags)
            )


def report_bytes(threads: int) -> bool:
    print(f"| Model | DDP, MB sent in a step | At rank {RANK} | Share |\n|---|---|---|---|")
    shares = []
    for model in (RESNET, "vit_small_patch16_224"):
        contest, length = Contest(CASES[model], threads), "--num_batches=2"
        theirs = contest.ddp("unshaped", length).sent_bytes
        ours = contest.ours("unshaped", RANK, length).sent_bytes
        shares.append(ours / theirs)
        print(f"| {model} | {theirs / 1e6:.1f} | {ours / 1e6:.2f} | 1/{theirs / ours:.0f} |")
    return verdict(f"Target: 1/{1 / MOST_BYTES:.0f} of the bytes", max(shares) <= MOST_BYTES)


def report_powersgd(cores: int, rounds: int) -> bool:
    threads = max(cores // 2, 1)
    are_bytes_met = report_bytes(threads)
    contest = Contest(CASES[RESNET], threads)
    # PyTorch's hook cannot compress the first two steps, and builds its buffers in the third.
    hook = [f"--powersgd_rank={RANK}", "--num_warmup_batches=3"]
    setups: dict[str, Callable[[], Step]] = {
        "Whole gradients, no bandwidth limit": lambda: contest.ours("unshaped", 0),
        f"Rank {RANK}, no bandwidth limit": lambda: contest.ours("unshaped", RANK),
        f"Rank {RANK}, {RATE}": lambda: contest.ours(RATE, RANK),
        f"DDP with its PowerSGD hook at rank {RANK}, {RATE}": lambda: contest.ddp(RATE, *hook),
    }
    runs: dict[str, list[float]] = {name: [] for name in setups}
    for _ in range(rounds):
        for name, run in setups.items():
            runs[name].append(run().seconds)
    print(f"| {RESNET} on two hosts | Seconds a step |\n|---|---|")
    for name, seconds in runs.items():
        print(f"| {name} | {with_range(seconds, '.2f')} |")
    whole, unshaped, shaped, theirs = map(statistics.median, runs.values())
    job = Job(RESNET, contest.case.batch_size // 2, unshaped, powersgd_rank=RANK)
    predicted = step_seconds(job, Network.of_hosts(2, 1, BITS_PER_SECOND))
    print(f"\nThe cost model predicts {predicted:.2f} s for rank {RANK} over {RATE}.")
    share, speed = min(whole, unshaped) / shaped, theirs / shaped
    is_speed_met = verdict(
        f"It keeps {share:.0%} of the faster unshaped speed, and is {speed:.2f}x DDP. "
        f"Targets {LEAST_SHARE_OF_UNSHAPED:.0%} and {LEAST_SPEED}x",
        share >= LEAST_SHARE_OF_UNSHAPED and speed >= LEAST_SPEED,
    )
    return are_bytes_met and is_speed_met
