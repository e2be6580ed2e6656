"""A job to disturb, and ways to look at one that runs."""

import json

from jobs import metrics, train, wait_until, weights

# Each run is told to end soon after its faults, since no machine's speed can be foreseen.
SHAPE = {"model": "mlp", "batch_size": 4, "global_batch_size": 24, "deterministic": True}
ENDLESS = {"num_batches": 10**6, "display_every": 1, "num_intra_threads": 1}
SCHEDULE = {"init_learning_rate": 0.01, "optimizer": "momentum"}
STURDY = SHAPE | ENDLESS | SCHEDULE | {"peer_timeout_secs": 1.5}


def members(folder):
    """The process ids, by names like "worker 0"."""
    listed = json.loads((folder / "cluster.json").read_text())
    return {f"{one['role']} {one['index']}": one["pid"] for one in listed}


def last_step(folder):
    return max((record["step"] for record in metrics(folder, "step")), default=0)


def wait_for_steps(folder, count=5):
    goal = last_step(folder) + count
    wait_until(lambda: last_step(folder) >= goal)


def wait_for_change(folder, reason, workers, times=1):
    """And for some steps after it."""

    def matching():
        events = metrics(folder, "membership")
        return [one for one in events if (one["reason"], one["workers"]) == (reason, workers)]

    wait_until(lambda: len(matching()) >= times)
    wait_for_steps(folder)
    return matching()[-1]


def assert_undisturbed(job, data, scratch, steps=None):
    """The folder is that of a lone worker's run. A run that was stopped is first finished."""
    folder = job["train_dir"]
    plain = SHAPE | SCHEDULE | {"data_dir": data, "display_every": 1}
    plain["image_size"] = job.get("image_size")
    plain["num_batches"] = steps or last_step(folder) + 2
    if steps is None:
        train(plain | {"train_dir": folder})
    train(plain | {"train_dir": scratch})
    assert weights(folder) == weights(scratch)

    def curve(run, event, field):
        return [(record["step"], round(record[field], 9)) for record in metrics(run, event)]

    assert curve(folder, "step", "loss") == curve(scratch, "step", "loss")
    assert curve(folder, "eval", "top1") == curve(scratch, "eval", "top1")
