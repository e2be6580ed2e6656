"""The real training loop under faults at the edges of its phases. See schedules.py."""

import pytest

from schedules import PHASES, RECOVERY, WRITE_POINTS, Bench, Fault, Schedule, run_seeds


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("schedules"))


CHOSEN = {
    "a loss while the data opens": Schedule((Fault("1", "freeze", 1, "opening the data"),)),
    "a loss during the final save": Schedule(
        (Fault("any", "kill other", 1, "before model"),), by_hand=True
    ),
    "a full disk from the first best weights on": Schedule(
        (Fault("any", "full", 1, "after best"),)
    ),
    "a rollback on a worker that has only just joined": Schedule(
        (
            Fault("any", "kill", 1, "before cluster"),
            Fault("any", "freeze", 1, "after logging done"),
        ),
        ps=1,
        by_hand=True,
    ),
    "a second chief lost while it takes over the events": Schedule(
        (Fault("any", "kill", 1, "before model"), Fault("any", "kill", 1, "after events")),
        by_hand=True,
    ),
    "a second chief lost before it repeats a validation": Schedule(
        (Fault("any", "kill", 3, "after step"), Fault("any", "kill", 1, "validating")),
        by_hand=True,
    ),
    "a stop signal to a worker that is then left out": Schedule(
        (
            Fault("any", "stop", 1, "after flags"),
            Fault("any", "freeze", 1, "before logging membership"),
        ),
        workers=3,
        waits_for_all=True,
    ),
    "a chief lost before it keeps the best weights": Schedule(
        (Fault("any", "kill", 2, "before best"),)
    ),
}


@pytest.mark.parametrize("name", CHOSEN)
def test_a_chosen_schedule_changes_nothing(bench, name):
    assert bench.run(CHOSEN[name]) == list(CHOSEN[name].faults)


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_schedule_changes_nothing(bench, seed):
    bench.run(Schedule.of(seed))


@pytest.mark.long
@pytest.mark.alone
def test_2000_schedules_reach_every_point_and_change_nothing(bench):
    failures, points = run_seeds(bench, range(2000))
    assert not failures
    assert set(points) == {*PHASES, *WRITE_POINTS, *RECOVERY}
