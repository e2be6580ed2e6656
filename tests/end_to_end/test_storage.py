"""Slow, flaky, hung and changing storage."""

import os
import signal

import pytest

import image_data as images
from image_data import faulty, reads_in
from jobs import ONE_HOST, checkpoint_steps, metrics, mpirun, only_error, started, train, weights

SPLITS = images.make_splits()
JOB = {"model": "mlp", "batch_size": 8, "num_epochs": 3, "deterministic": True, "display_every": 1}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    top = tmp_path_factory.mktemp("undisturbed")
    job = JOB | {"data_dir": images.as_webdataset(top / "data", SPLITS)}
    train(job | {"train_dir": top / "run"})
    return weights(top / "run")


@pytest.fixture
def job(tmp_path):
    return JOB | {
        "data_dir": images.as_webdataset(tmp_path / "data", SPLITS),
        "train_dir": tmp_path / "run",
    }


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_errors_and_short_reads_change_nothing(job, undisturbed):
    train(job, env=faulty(job["data_dir"], every=3))
    assert weights(job["train_dir"]) == undisturbed
    assert metrics(job["train_dir"], "done")[0]["bad_records"] == 0


def test_gzipping_the_shards_changes_nothing(job, undisturbed):
    train(job | {"num_epochs": 1})
    images.gzip_all(job["data_dir"])
    train(job)
    assert weights(job["train_dir"]) == undisturbed


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("hang", 1, "Is its mount hung?"),
        ("fail", 1, "Input/output error"),
        ("hang", 75, "stopped on"),
    ],
)
def test_a_lost_server_is_named_after_a_checkpoint(job, tmp_path, fault, status, words):
    job |= {"num_epochs": 10_000, "read_timeout_secs": 1 if status == 1 else 600}
    with started(job, mpirun(2), env=faulty(job["data_dir"], switch=tmp_path / "switch")) as run:
        run.wait_for_step(2)
        (tmp_path / "switch").write_text(fault)
        if status == 75:
            run.wait_for_standstill()
            run.process.send_signal(signal.SIGUSR1)
        assert run.wait() == status, run.log
        error = only_error(run.log)
    step = metrics(job["train_dir"], "step")[-1]["step"]
    assert words in error and f"{job['data_dir']}/set-" in error
    assert checkpoint_steps(job["train_dir"])[-1] == step

    train(job | {"num_epochs": None, "num_batches": step + 2})
    fresh = {"train_dir": tmp_path / "fresh", "num_epochs": None, "global_batch_size": 16}
    train(job | fresh | {"num_batches": step + 2})
    assert weights(job["train_dir"]) == weights(tmp_path / "fresh")


def test_a_mount_that_hangs_from_the_start_is_named(job, tmp_path):
    environment = faulty(job["data_dir"], switch=images.write(tmp_path / "switch", "hang"))
    error = only_error(train(job | {"read_timeout_secs": 0.3}, status=1, env=environment).stderr)
    assert f"{job['data_dir']}/set-" in error and "has not answered" in error


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Eight sorted shards of about 5 MiB. What follows a PNG's end is not looked at."""
    folder = tmp_path_factory.mktemp("large")
    samples = [
        (image + bytes(4000), label) for image, label in images.make_samples(8, 4, format="PNG")
    ]
    for number, sample in enumerate(samples):
        images.write_webdataset(folder / f"{number}.tar", [sample] * 1000)
    return folder


def test_workers_share_the_index_and_then_read_only_their_own_in_large_pieces(large, tmp_path):
    flags = {"data": "bench", "data_dir": large, "batch_size": 16, "num_epochs": 1}
    environment = faulty(large, log=tmp_path / "log") | {"TRAINERD_CACHE": str(tmp_path)}
    train(flags | {"num_epochs": 0.001}, mpirun(2), env=environment)
    indexing = reads_in(tmp_path / "log")
    assert len(indexing) == 2
    assert all(0.45 < sum(reads) / size_of(large) < 0.55 for reads in indexing)

    assert "total images/sec: " in train(flags, mpirun(2), env=environment).stdout
    for reads in reads_in(tmp_path / "log"):
        assert 0.4 < sum(reads) / size_of(large) < 0.52
        assert len(reads) < 4000 / 20


def test_a_changed_shard_is_noticed_and_only_it_is_scanned_again(job, tmp_path):
    train(job | {"num_epochs": 1})
    images.write_webdataset(job["data_dir"] / "set-train-0.tar", SPLITS["train"][:2])
    environment = faulty(job["data_dir"], log=tmp_path / "log")
    assert "the data was 80 images" in only_error(train(job, status=2, env=environment).stderr)
    assert max(*reads_in(tmp_path / "log")) == (job["data_dir"] / "set-train-0.tar").stat().st_size


def test_a_file_added_to_a_class_is_noticed(tmp_path):
    job = JOB | {
        "data_dir": images.as_folders(tmp_path / "data", SPLITS),
        "train_dir": tmp_path / "run",
    }
    train(job | {"num_epochs": 1})
    images.write(tmp_path / "data/train/cat/new.jpg", SPLITS["train"][0][0])
    assert "is now 81 images" in only_error(train(job, status=2).stderr)


def test_a_shard_that_rots_after_its_indexing_gives_a_bad_record(job):
    train(job | {"train_dir": None, "num_epochs": 0.1})
    shard = job["data_dir"] / "set-train-0.tar"
    before = shard.stat()
    shard.write_bytes(shard.read_bytes()[:1600] + b"!" + shard.read_bytes()[1601:])
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"{shard} at offset 1536 fails its checksum" in train(job).stderr


def test_a_damaged_or_unwritable_index_only_costs_time(job, undisturbed, tmp_path):
    environment = ONE_HOST | {"TRAINERD_CACHE": str(tmp_path / "cache")}
    before = sorted(job["data_dir"].iterdir())
    train(job | {"num_epochs": 1}, env=environment)
    (index,) = (tmp_path / "cache/index").iterdir()
    index.write_bytes(index.read_bytes()[:200] + b"\xff" * 8 + index.read_bytes()[208:])
    train(job | {"num_epochs": 2}, env=environment)
    log = train(job, env=ONE_HOST | {"TRAINERD_CACHE": "/dev/null"}).stderr
    assert "cannot save the data index" in log
    assert weights(job["train_dir"]) == undisturbed
    assert sorted(job["data_dir"].iterdir()) == before


def test_a_cache_spares_the_server_and_survives_damage(job, undisturbed, tmp_path):
    job |= {"cache_dir": tmp_path / "cache"}
    environment = faulty(job["data_dir"], log=tmp_path / "log")
    train(job | {"num_epochs": 1}, env=environment)
    assert reads_in(tmp_path / "log")
    train(job | {"num_epochs": 2}, env=environment)
    assert not reads_in(tmp_path / "log")
    for copy in (tmp_path / "cache").glob("*/*/*/*"):
        copy.write_bytes(copy.read_bytes()[:2000] + b"!" * 9000)
    train(job)
    assert weights(job["train_dir"]) == undisturbed


def test_a_cache_keeps_to_its_size_and_makes_room_for_other_data(large, job, tmp_path):
    flags = {
        "data": "bench",
        "num_epochs": 1,
        "cache_dir": tmp_path / "cache",
        "cache_size_gb": 0.01,
    }

    def used():
        return sum(512 * path.stat().st_blocks for path in (tmp_path / "cache").glob("*/*/*/*"))

    assert "the cache is full" in train(flags | {"data_dir": large}, mpirun(1)).stderr
    assert 0.005 * 2**30 < used() <= 0.0101 * 2**30
    train(flags | {"data_dir": job["data_dir"], "cache_size_gb": 0.005})
    assert 0 < used() < 2**20


@pytest.mark.alone
def test_a_run_says_when_input_is_the_limit(tmp_path):
    folder = images.as_folders(tmp_path / "data", SPLITS)
    job = JOB | {"data_dir": folder, "train_dir": tmp_path / "run", "num_epochs": 1}
    assert "input is the limit" in train(job, env=faulty(folder, delay_ms=50)).stderr
    (done,) = metrics(tmp_path / "run", "done")
    assert done["input_share"] + done["compute_share"] + done["exchange_share"] == pytest.approx(1)
