"""Lists the parts of gpu-check as steps, each with its share of the time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmark import gpu_correctness as correctness
from benchmark import gpu_sanitizer as sanitizer
from benchmark import gpu_targets as targets
from benchmark.cases import GPU_CASES, RESNET
from benchmark.gpu_context import Context
from benchmark.gpu_machine import describe_machine
from benchmark.gpu_race import NO_CANDIDATES, TWO_CARDS, Race

MAIN_PARTS = ["kernels", "learning", RESNET]
MAIN_SECONDS = 180
# This leaves 20 seconds of the nine minutes for ending processes and removing files.
NAMED_SECONDS = 520


@dataclass(frozen=True)
class Step:
    label: str
    seconds: int  # All commands of the step share this limit.
    # It returns what it found, or None if there is nothing to do. It raises RunFailed or Skipped.
    run: Callable[[], str | None]


@dataclass(frozen=True)
class Part:
    steps: Sequence[Step]
    # This starts work that may overlap with the untimed parts before this one.
    start_early: Callable[[], None] = lambda: None


def machine_step(context: Context) -> Step:
    return Step("", 15, partial(describe_machine, context))


def own_steps(
    race: Race, name: str, seconds: int, retry_seconds: int, flags: Sequence[str] = ()
) -> list[Step]:
    retry = partial(race.retry_without_candidates, name, flags)
    return [
        Step(name, seconds, partial(race.own_lap, name, flags)),
        Step(f"{name} without candidates", retry_seconds, retry),
    ]


def peer_steps(race: Race, seconds_of_modes: Mapping[str, int]) -> list[Step]:
    """The last step compares PyTorch's fastest mode with trainerd's fastest lap."""
    target = partial(
        targets.against_pytorch,
        race.own_laps,
        race.peer_laps,
        list(seconds_of_modes),
        race.job.case.least_speed,
        race.context.is_rehearsal,
    )
    laps = [Step(mode, s, partial(race.peer_lap, mode)) for mode, s in seconds_of_modes.items()]
    return [*laps, Step("target", 0, target)]


def main_race(context: Context) -> Part:
    race = Race(context, RESNET)
    steps = own_steps(race, "trainerd", 72, 18) + peer_steps(race, {"eager": 20, "compile": 25})
    return Part(steps, start_early=race.start_compiling)


def later_race(context: Context, model: str) -> Part:
    race = Race(context, model)
    modes = {"eager": 50, "compile": 160, "reduce-overhead": 115}
    return Part(own_steps(race, "trainerd", 140, 40) + peer_steps(race, modes))


def max_autotune_race(context: Context) -> Part:
    race = Race(context, RESNET)
    return Part(own_steps(race, "trainerd", 110, 20) + peer_steps(race, {"max-autotune": 375}))


def photo_race(context: Context) -> Part:
    race = Race(context, RESNET, reads_photos=True)
    steps = [Step("files", 30, race.prepare_photos)]
    steps += own_steps(race, "trainerd --decode=cpu", 130, 35, ["--decode=cpu"])
    steps += own_steps(race, "trainerd --decode=gpu", 50, 35, ["--decode=gpu"])
    return Part(steps + peer_steps(race, {"eager": 65, "compile": 160}))


def comparison_step(race: Race, label: str, name: str, base: str, least_speed: float) -> Step:
    arguments = (race.own_laps, name, base, least_speed, race.context.is_rehearsal)
    return Step(label, 0, partial(targets.against_own_lap, *arguments))


def candidates(context: Context) -> Part:
    race = Race(context, RESNET)
    steps = []
    for precision in ("bf16", "fp16"):
        flag = f"--precision={precision}"
        fused, plain = f"{precision} with candidates", f"{precision} without candidates"
        least_speed = targets.LEAST_SPEED_WITH_CANDIDATES
        steps += [
            Step(plain, 70, partial(race.own_lap, plain, [flag, NO_CANDIDATES])),
            Step(fused, 180, partial(race.own_lap, fused, [flag])),
            comparison_step(race, f"{precision} target", fused, plain, least_speed),
        ]
    return Part(steps)


def two_cards(context: Context) -> Part:
    race = Race(context, RESNET)

    def if_two_cards(step: Step) -> Step:
        """On a machine with one card, the first step has already said why the part is skipped."""
        return Step(
            step.label, step.seconds, lambda: step.run() if context.machine.cards > 1 else None
        )

    scaling = [
        *own_steps(race, "one GPU", 150, 40),
        *own_steps(race, "two GPUs", 150, 50, [TWO_CARDS]),
        comparison_step(race, "target", "two GPUs", "one GPU", targets.LEAST_SPEED_ON_TWO_CARDS),
    ]
    same_bits = partial(correctness.same_bits_on_two_cards, context)
    return Part([Step("same bits", 115, same_bits), *map(if_two_cards, scaling)])


def sanitized(context: Context) -> Part:
    runner = sanitizer.Sanitizer()
    steps = [Step("set-up", 25, partial(runner.prepare, context))]
    for tool in sanitizer.TOOLS:
        steps.append(Step(tool, 60, partial(runner.check_kernels, context, tool)))
        for model in sanitizer.MODELS:
            run = partial(runner.check_training, context, tool, model)
            steps.append(Step(f"{tool} of {model}", 90, run))
    return Part(steps)


def nccl(context: Context) -> Part:
    all_reduce = partial(correctness.graphs_with_all_reduce, context)
    kernels = partial(correctness.graphs_with_nccl_kernels, context)
    return Part([Step("all-reduce", 30, all_reduce), Step("send and receive", 40, kernels)])


def families(context: Context) -> Part:
    check = partial(correctness.family, context)
    return Part([Step(model, 60, partial(check, model)) for model in correctness.FAMILIES])


def single_step(context: Context, seconds: int, check: Callable[[Context], str]) -> Part:
    return Part([Step("", seconds, partial(check, context))])


# Parts run in this order, whatever their order on the command line.
PARTS: dict[str, Callable[[Context], Part]] = {
    "kernels": partial(single_step, seconds=20, check=correctness.kernels),
    "learning": partial(single_step, seconds=10, check=correctness.learning),
    RESNET: main_race,
    "nccl": nccl,
    "decoding": partial(single_step, seconds=60, check=correctness.decoding),
    "families": families,
    "sanitizer": sanitized,
    "candidates": candidates,
    "jpegs": photo_race,
    "two_cards": two_cards,
    **{model: partial(later_race, model=model) for model in GPU_CASES if model != RESNET},
    "max_autotune": max_autotune_race,
}
