"""`trainerd doctor`, and training under tight limits."""

import re
import shutil

import pytest

from jobs import ROOT, metrics, only_error, trainerd


def findings(output):
    """By topic, the level of its last finding and all that it says."""
    pattern = r"^  (ok|note|problem) +(.{12})(.*(?:\n {23}.*)?)"
    return {
        topic.strip(): (level, text) for level, topic, text in re.findall(pattern, output, re.M)
    }


@pytest.fixture
def cramped(in_cgroup):
    half_a_core = in_cgroup("cpu", ("cpu.cfs_quota_us", "50000"), ("cpu.max", "50000"))
    return half_a_core + in_cgroup(
        "memory", ("memory.limit_in_bytes", "50M"), ("memory.max", "50M")
    )


def test_a_sound_host_passes_and_nothing_is_written(job):
    words = [f"--{name}={value}" for name, value in job.items()]
    found = findings(trainerd("doctor", *words, "--device=cpu").stdout)
    assert found["data"] == ("ok", "203 images of 10 classes in IDX")
    assert found["MPI"][0] == found["memory"][0] == "ok"
    assert not job["train_dir"].exists()


def test_each_finding_has_a_remedy(tmp_path):
    (tmp_path / "file").touch()
    words = ["--model=vgg16", "--batch_size=4096", f"--data_dir={tmp_path}/none", "--device=cpu"]
    limited = ["taskset", "-c", "0", "sh", "-c", 'ulimit -n 100; exec "$@"', "sh"]
    result = trainerd(
        "doctor", *words, f"--train_dir={tmp_path}/file/run", status=1, launcher=limited
    )
    found = findings(result.stdout)
    assert "3 problems" in only_error(result.stderr)
    assert "--bind-to none" in result.stdout and "ulimit -n" in found["open files"][1]
    assert "Lower --batch_size" in found["memory"][1] and "--train_dir" in found["disk"][1]
    assert found["data"][0] == "problem"


def test_it_sees_a_cgroup(cramped):
    output = trainerd("doctor", "--device=cpu", launcher=cramped).stdout
    assert "allows 0.5 cores" in output and re.search(r"has 4\d(\.\d)? MiB of memory left", output)


def test_it_compares_hosts(cluster, cluster_job, leaves_nothing_running):
    for host in ("n1", "n2"):
        shutil.copytree(cluster_job["data_dir"], cluster.top / f"homes/{host}/digits")
    with (cluster.top / "homes/n2/digits/train-images-idx3-ubyte").open("r+b") as file:
        file.seek(99)
        file.write(b"other")
    words = ["--hosts=n1,n2,nowhere", "--data_dir=/run/home/digits", "--device=cpu"]
    first, second, third = map(
        findings, cluster.trainerd("doctor", *words, status=1).stdout.split("\n\n")
    )
    assert first["SSH"][0] == first["data"][0] == "ok"
    assert second["data"][0] == "problem" and "but n1 has" in second["data"][1]
    assert third["SSH"][0] == "problem" and "ssh nowhere true" in third["SSH"][1]


def test_the_mlp_trains_on_mnist_in_50_mib(cramped, mnist, tmp_path):
    words = ["--model=mlp", f"--data_dir={mnist}", f"--train_dir={tmp_path}", "--device=cpu"]
    trainerd(*words, "--num_batches=200", launcher=cramped)
    assert metrics(tmp_path, "eval")[-1]["top1"] > 0.9


def test_paddles_demo_says_what_it_would_need_there(cramped, mnist, tmp_path):
    shutil.copy(ROOT / "tests/samples/paddle-config.txt", tmp_path / "vgg_16_mnist.py")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/raw_data").symlink_to(mnist)
    words = [f"--config={tmp_path}/vgg_16_mnist.py", "--use_gpu=0", f"--save_dir={tmp_path}/out"]
    message = only_error(trainerd(*words, status=2, launcher=cramped).stderr)
    assert re.search(r"small_vgg at batch size 128 needs [\d.]+ MiB of memory", message)
