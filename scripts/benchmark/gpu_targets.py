"""Compares the laps of a race with its target. What could not be compared never passes."""

from collections.abc import Mapping, Sequence

from benchmark.gpu_lap import Lap
from benchmark.gpu_report import Skipped
from benchmark.measure import RunFailed

# A candidate is kept only if it is faster, so all of them together may lose no more than noise.
LEAST_SPEED_WITH_CANDIDATES = 0.98
LEAST_SPEED_ON_TWO_CARDS = 1.8


def fastest(laps: Mapping[str, Lap]) -> tuple[str, Lap]:
    return max(laps.items(), key=lambda entry: entry[1].images_per_sec)


def judge(text: str, is_met: bool, gaps: Sequence[str], is_rehearsal: bool) -> str:
    if is_rehearsal:
        raise Skipped(f"a rehearsal meets no target. Meaningless: {text}")
    if not is_met:
        raise RunFailed(f"missed: {text}")
    if gaps:
        raise Skipped(f"{' and '.join(gaps)}. So far: {text}")
    return text


def against_pytorch(
    own_laps: Mapping[str, Lap],
    peer_laps: Mapping[str, Lap],
    modes: Sequence[str],
    least_speed: float,
    is_rehearsal: bool = False,
) -> str:
    if not own_laps or not peer_laps:
        raise Skipped(f"{'PyTorch' if own_laps else 'trainerd'} has no figure to compare")
    (name, ours), (mode, theirs) = fastest(own_laps), fastest(peer_laps)
    speed = ours.images_per_sec / theirs.images_per_sec
    text = f"{name} has {speed:.2f}x the speed of PyTorch's {mode} mode (target {least_speed}x)"
    is_met = speed >= least_speed
    gaps = [f"PyTorch's {other} mode has no figure" for other in modes if other not in peer_laps]
    if ours.card_mib and theirs.card_mib:
        text += f", in {ours.card_mib / theirs.card_mib:.2f}x its memory (target 1x)"
        is_met &= ours.card_mib <= theirs.card_mib
    else:
        gaps.append("the memory is unknown")
    return judge(text, is_met, gaps, is_rehearsal)


def against_own_lap(
    laps: Mapping[str, Lap], name: str, base: str, least_speed: float, is_rehearsal: bool = False
) -> str:
    for needed in (name, base):
        if needed not in laps:
            raise Skipped(f"there is no figure for {needed}")
    speed = laps[name].images_per_sec / laps[base].images_per_sec
    text = f"{speed:.2f}x the speed of {base} (target {least_speed}x)"
    return judge(text, speed >= least_speed, [], is_rehearsal)
