"""The seeded simulator finds no bug in the membership protocol, but finds each planted one."""

import re
import subprocess

import pytest

from jobs import ROOT

# A fixed count gives every machine the same coverage. The batches can run side by side.
SEEDS = 10_000
BATCH = 2_500


def simulate(*words):
    program = ROOT / "build/tests/simulator/simulator"
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("first", "count"),
    [
        *((first, BATCH) for first in range(0, SEEDS, BATCH)),
        pytest.param(0, 100_000, marks=pytest.mark.long),
    ],
)
def test_no_seed_breaks_a_promise(first, count):
    result = simulate("seeds", count, first)
    assert result.returncode == 0, result.stdout
    assert result.stdout.startswith(f"{count} seeds passed, with up to 64 workers")


@pytest.mark.parametrize("bug", ["quorum", "generation", "late-news"])
def test_a_planted_bug_is_caught_and_replays_from_its_seed(bug):
    result = simulate(f"--plant={bug}", "seeds", SEEDS)
    assert result.returncode == 1, result.stdout
    seed = re.match(r"seed (\d+): ", result.stdout)[1]
    replay = simulate(f"--plant={bug}", "replay", seed).stdout
    assert replay.endswith(result.stdout) and "start worker 0" in replay
    assert simulate("replay", seed).returncode == 0


@pytest.mark.long
def test_the_coordinators_traffic_grows_in_proportion():
    rows = re.findall(r"\| (\d+) \| ([\d.]+) kB/s \| ([\d.]+) kB", simulate("scaling").stdout)
    (few, *small), (many, *large) = ([*map(float, row)] for row in (rows[2], rows[-1]))
    assert many == 1024
    assert all(big / many < 1.2 * little / few for little, big in zip(small, large, strict=True))
