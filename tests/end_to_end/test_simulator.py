"""The seeded simulator, and that it can fail."""

import os
import re
import subprocess

import pytest

from jobs import ROOT


def simulate(*words, bug=None):
    program = ROOT / "build/tests/simulator" / ("planted_simulator" if bug else "simulator")
    variables = os.environ | {"PLANTED_BUG": bug or ""}
    return subprocess.run(
        [program, *map(str, words)], env=variables, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "limit", [("seconds", 60), pytest.param(("seeds", 100_000), marks=pytest.mark.long)]
)
def test_no_seed_breaks_a_promise(limit):
    result = simulate(*limit)
    assert result.returncode == 0 and "up to 64 workers" in result.stdout, result.stdout


@pytest.mark.parametrize("bug", ["quorum", "generation", "late-news"])
def test_a_planted_bug_is_caught_and_replays_from_its_seed(bug):
    result = simulate("seeds", 10_000, bug=bug)
    assert result.returncode == 1, result.stdout
    seed = re.match(r"seed (\d+): ", result.stdout)[1]
    replay = simulate("replay", seed, bug=bug).stdout
    assert replay.endswith(result.stdout) and "start worker 0" in replay
    assert simulate("replay", seed, bug="none").returncode == 0


@pytest.mark.long
def test_the_coordinators_traffic_grows_in_proportion():
    rows = re.findall(r"\| (\d+) \| ([\d.]+) kB/s \| ([\d.]+) kB", simulate("scaling").stdout)
    (few, *small), (many, *large) = ([*map(float, row)] for row in (rows[2], rows[-1]))
    assert many == 1024
    assert all(big / many < 1.2 * little / few for little, big in zip(small, large, strict=True))
