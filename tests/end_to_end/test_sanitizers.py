"""A short tour of the whole program under the sanitizers.

Other files check what these commands compute. Here a test fails if any process that it started,
a daemon included, reports a memory error, a leak, undefined behaviour or a data race.
"""

import contextlib
import json
import os
import signal

import pytest

import image_data as images
from faults import members, wait_for_change
from idx_data import write_data_set
from jobs import ONE_HOST, ROOT, metrics, mpirun, started, train, trainerd, wait_until
from mirror import mirror

PROGRAMS = {"address": ROOT / "build/sanitized/trainerd", "thread": ROOT / "build/threads/trainerd"}
SANITIZER_VARIABLES = ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]
ENDLESS = {"num_batches": 10**6, "display_every": 1}

also_with_threads = pytest.mark.parametrize("program", PROGRAMS, indirect=True)


class SanitizedProgram:
    def __init__(self, path, folder):
        self.reports = folder / "reports"
        self.reports.mkdir()
        settings = f"log_path={self.reports}/report:halt_on_error=1:print_stacktrace=1"
        variables = dict.fromkeys(SANITIZER_VARIABLES, settings)
        variables["XDG_STATE_HOME"] = str(folder / "state")
        self.options = {"program": path, "env": ONE_HOST | variables}

    def run(self, *words, **options):
        return self.checked(trainerd(*words, **self.options, **options))

    def train(self, flags, launcher=(), **options):
        return self.checked(train(flags, launcher, **self.options, **options))

    @contextlib.contextmanager
    def started(self, flags, launcher=()):
        with started(flags, launcher, **self.options) as run:
            yield run
            assert "runtime error" not in run.log, run.log

    @staticmethod
    def checked(result):
        """GCC's UBSan ignores log_path when AddressSanitizer is there too."""
        assert "runtime error" not in result.stderr, result.stderr
        return result


@pytest.fixture
def program(request, tmp_path):
    sanitized = SanitizedProgram(PROGRAMS[getattr(request, "param", "address")], tmp_path)
    yield sanitized
    reports = [path.read_text() for path in sanitized.reports.iterdir()]
    assert not reports, "\n".join(reports)


@pytest.fixture
def job(job):
    return job | {"model": "mlp", "image_size": 6, "num_batches": 4, "max_restarts": 0}


@also_with_threads
def test_training_saves_validates_and_resumes(program, job, photos, tmp_path):
    job |= {"model": ROOT / "tests/samples/model-v1.pbtxt", "data_dir": photos, "image_size": 12}
    job |= {"optimizer": "adamw", "ema_decay": 0.9, "mixup": 0.2, "color_jitter": 0.2}
    job |= {"save_model_steps": 1, "num_intra_threads": 2, "global_batch_size": 12}
    program.train(job | {"trace_file": tmp_path / "trace.json", "keep_best": True})
    assert "resuming from" in program.train(job | {"num_batches": 8}).stderr
    assert "Accuracy @ 1" in program.train(job | {"eval": True}).stdout


@also_with_threads
@pytest.mark.parametrize(
    "flags",
    [{"deterministic": True}, {"wire_precision": "bf16"}, {"cross_replica_sync": False}],
    ids=lambda flags: next(iter(flags)),
)
def test_training_through_a_parameter_server(program, job, flags):
    program.train(job | flags | {"local_workers": 2, "num_ps": 1, "save_model_steps": 2})
    assert metrics(job["train_dir"], "done")


@also_with_threads
def test_a_killed_worker_comes_back_and_a_signal_stops_the_job(program, job):
    with program.started(job | ENDLESS | {"local_workers": 2, "max_restarts": 1}) as run:
        run.wait_for_step(2)
        os.kill(members(job["train_dir"])["worker 0"], signal.SIGKILL)
        wait_for_change(job["train_dir"], "join", 2)
        run.process.terminate()
        assert run.wait() == 75, run.log


@also_with_threads
def test_the_node_daemon_runs_a_job_and_stops_it(program, job):
    words = [f"--{name}={value}" for name, value in (job | ENDLESS).items()]
    words += ["--device=cpu", f"--env={','.join(SANITIZER_VARIABLES)}"]
    with program.started({"device": None}, ["sh", "-c", 'exec "$0" serve']) as daemon:
        wait_until(lambda: "serving" in daemon.log or daemon.process.poll() is not None)
        name = program.run("submit", *words).stdout.strip()

        def has_trained():
            (status,) = json.loads(program.run("status", "--json").stdout)
            assert status["state"] in ("queued", "running"), program.run("logs", name).stderr
            return metrics(job["train_dir"], "step")

        wait_until(has_trained)
        assert name in program.run("status").stdout
        assert program.run("stop", name).stdout == f"{name} stopped\n"
        assert "Model:" in program.run("logs", name).stdout
        daemon.process.terminate()
        assert daemon.wait() == 0, daemon.log


def test_training_under_mpi(program, job):
    program.options["env"]["ASAN_OPTIONS"] += ":detect_leaks=0"  # Open MPI itself leaks.
    assert "AllReduce:   mpi" in program.train(job, mpirun(2)).stdout


def test_a_benchmark_and_a_refusal(program):
    program.train({"model": "resnet20", "batch_size": 2, "num_batches": 1, "num_warmup_batches": 1})
    program.train({"modle": "mlp"}, status=2)


@pytest.mark.parametrize(
    "write", [images.as_archived_folders, images.as_tfrecord, images.as_webdataset, images.as_csv]
)
def test_the_data_commands(program, tmp_path, write):
    source = {"data_dir": write(tmp_path / "data", images.make_splits(16, 8))}
    program.train(source | {"data": "check", "sheet": tmp_path / "sheet.png"})
    program.train(source | {"data": "pack", "output_dir": tmp_path / "out", "shorter_side": 12})
    program.train(source | {"data": "bench", "num_epochs": 1, "cache_dir": tmp_path / "cache"})


def test_a_download_that_breaks_off_and_fails_its_checksum(program, tmp_path):
    files = {"cifar-10-binary.tar.gz": bytes(3000)}
    with mirror(files, cuts=files) as (url, _):
        flags = {"data": "fetch cifar10", "mirror": url, "data_dir": tmp_path / "data"}
        assert "checksum" in program.train(flags, status=1).stderr


def test_predict_export_report_and_fine_tuning(program, job, photos, tmp_path):
    folder = job["train_dir"]
    job |= {"model": "lenet", "data_dir": photos, "num_batches": 2}
    program.train(job)
    assert program.run("predict", folder, photos / "val/ant").stdout
    for name in ("model.onnx", "model.safetensors"):
        program.run("export", folder, tmp_path / name)
    program.run("report", folder, cwd=tmp_path)
    tuning = {"init_weights": tmp_path / "model.safetensors", "freeze": "body"}
    program.train(job | tuning | {"train_dir": tmp_path / "tuned"})


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "manual",
        "models",
        "doctor --model=lenet --device=cpu",
        "slurm --model=lenet --nodes=2",
        "k8s --model=lenet --image=x --workers=2 --num_ps=1",
        "k8s --model=lenet --image=x --workers=2 --kind=tfjob",
    ],
)
def test_the_commands_that_only_print(program, line):
    assert program.run(*line.split()).stdout


def test_the_command_lines_of_other_tools(program, job, tmp_path):
    program.train(job | {"data_name": "cifar10", "data_dir": None, "xla": True, "batch_size": 2})

    words = ["--max_steps=2", "--batch_size=8", f"--data_dir={job['data_dir']}", "--device=cpu"]
    assert "Accuracy at step" in program.run(f"--log_dir={tmp_path}/logs", *words).stdout

    write_data_set(tmp_path / "data/raw_data", training=4, validation=2)
    config = (ROOT / "tests/samples/paddle-config.txt").read_text().replace("128", "4")
    words = [f"--config={images.write(tmp_path / 'vgg_16_mnist.py', config)}", "--use_gpu=0"]
    assert "Pass=0" in program.run(*words, "--num_passes=1", f"--save_dir={tmp_path}/out").stderr
