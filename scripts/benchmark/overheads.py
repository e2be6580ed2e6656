"""Measures what starting, a second rank, --deterministic and checkpoints cost."""

import statistics
import tempfile
from collections.abc import Mapping, Sequence

from benchmark.cases import CASES, WARMUP_STEPS, Case
from benchmark.compare import own_command, peer_command
from benchmark.measure import Measurement, measure, verdict, with_range

MOST_START = 0.2
LEAST_OF_TWO_RANKS = 0.95
MOST_FOR_DETERMINISM = 0.15
MOST_FOR_CHECKPOINTS = 0.02


def take_turns(commands: Mapping[str, Sequence[str]], rounds: int) -> dict[str, list[Measurement]]:
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(measure([command]))
    return runs


def step_ratios(runs: Sequence[Measurement], others: Sequence[Measurement]) -> list[float]:
    """It compares round by round, because runs that are close in time see the same load."""
    return [run.step_seconds / other.step_seconds for run, other in zip(runs, others, strict=True)]


def report_start(cores: int, rounds: int) -> bool:
    case = CASES["lenet"]
    flags = ["--num_warmup_batches=0", "--num_batches=2"]
    commands = {mode: peer_command(case, mode, cores, *flags) for mode in ("nchw", "channels-last")}
    runs = take_turns({"trainerd": own_command(case, cores, *flags), **commands}, rounds)
    seconds = {
        name: [run.first_step_seconds for run in all_runs] for name, all_runs in runs.items()
    }
    print("| lenet | Seconds to the end of the first step |\n|---|---|")
    for name, times in seconds.items():
        print(f"| {name} | {with_range(times, '.2f')} |")
    ours, *theirs = (statistics.median(times) for times in seconds.values())
    ratio = ours / min(theirs)
    return verdict(f"{ratio:.2f}x PyTorch's time. Target {MOST_START}x", ratio < MOST_START)


def report_ranks(rounds: int) -> bool:
    """Both sides take the same steps, of two slices. The target is for the usual batch."""
    case = CASES["resnet50_v1.5"]
    print(f"| {case.model} | Speed of two ranks of one thread, to one of two |\n|---|---|")
    medians = []
    for size in (case.batch_size, case.batch_size // 2):
        sizes = [f"--batch_size={size}", f"--global_batch_size={2 * size}"]
        two = ["mpirun", "-np", "2", *own_command(case, 1, *sizes)]
        runs = take_turns({"one": own_command(case, 2, *sizes), "two": two}, rounds)
        ratios = step_ratios(runs["one"], runs["two"])
        medians.append(statistics.median(ratios))
        print(f"| Batch {size} | {with_range(ratios, '.2f')} |", flush=True)
    return verdict(
        f"{medians[0]:.2f}x. Target {LEAST_OF_TWO_RANKS}x", medians[0] >= LEAST_OF_TWO_RANKS
    )


def report_determinism(cores: int, rounds: int) -> bool:
    print("| Model | What `--deterministic` adds to a step |\n|---|---|")
    medians = []
    for case in CASES.values():
        commands = {
            "plain": own_command(case, cores),
            "same": own_command(case, cores, "--deterministic"),
        }
        runs = take_turns(commands, rounds)
        costs = [ratio - 1 for ratio in step_ratios(runs["same"], runs["plain"])]
        medians.append(statistics.median(costs))
        print(f"| {case.model} | {with_range(costs, '.0%')} |", flush=True)
    text = f"At most {max(medians):.0%}. Target {MOST_FOR_DETERMINISM:.0%}"
    return verdict(text, max(medians) <= MOST_FOR_DETERMINISM)


def checkpoint_seconds(case: Case, cores: int, rounds: int) -> list[float]:
    """Measures how much longer the steps after a checkpoint take than those before the next."""
    window = 8
    flags = [f"--save_model_steps={2 * window}", f"--num_batches={2 * window * (rounds + 1)}"]
    with tempfile.TemporaryDirectory() as folder:
        command = own_command(case, cores, *flags, f"--train_dir={folder}", "--max_ckpts_to_keep=1")
        steps = measure([command]).steps
    # Warm-up steps count for the saving. The step that ends in a checkpoint opens a window.
    starts = [2 * window * (i + 1) - WARMUP_STEPS - 1 for i in range(rounds)]
    return [
        sum(steps[at : at + window]) - sum(steps[at + window : at + 2 * window]) for at in starts
    ]


def report_checkpoints(cores: int, rounds: int) -> bool:
    print("| Model | Seconds that a checkpoint adds | Of a minute |\n|---|---|---|")
    shares = []
    for model in ("resnet50_v1.5", "vgg16"):
        seconds = checkpoint_seconds(CASES[model], cores, rounds)
        shares.append(statistics.median(seconds) / 60)
        print(f"| {model} | {with_range(seconds, '.2f')} | {shares[-1]:.1%} |", flush=True)
    text = f"At most {max(shares):.1%}. Target {MOST_FOR_CHECKPOINTS:.0%}"
    return verdict(text, max(shares) <= MOST_FOR_CHECKPOINTS)
