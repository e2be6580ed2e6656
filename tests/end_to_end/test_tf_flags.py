"""The command line of tf_cnn_benchmarks."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmark.shards import record
from image_data import make_samples, write
from jobs import addresses, by_hand, metrics, refusal, started, train, wait_until


def test_the_retina_job_runs_as_two_ps_and_two_workers(tmp_path):
    for split, count in (("train", 16), ("validation", 6)):
        records = [
            record({"image/encoded": image, "image/class/label": label % 2})
            for image, label in make_samples(count, side=75)
        ]
        write(tmp_path / f"{split}-00000-of-00001.tfrecord", b"".join(records))
    hosts = addresses(4).split(",")
    flags = {
        "data_dir": tmp_path,
        "train_dir": tmp_path / "model",
        "worker_hosts": ",".join(hosts[:2]),
        "ps_hosts": ",".join(hosts[2:]),
        "num_gpus": 2,
        "batch_size": 2,
        "model": "inception3",
        "variable_update": "parameter_server",
        "local_parameter_device": "cpu",
        "optimizer": "sgd",
        "data_format": "NCHW",
        "data_name": "retina",
    }
    with by_hand(flags | {"num_batches": 2, "image_size": 75}) as runs:
        assert [run.wait() for run in runs] == [0] * 4, runs[0].log
        assert "Batch size:  8 global\n" in runs[0].output and "[6 examples]" in runs[0].output
        assert runs[0].log.count("change nothing in trainerd: --local_parameter_device\n") == 1
        assert runs[3].output == "Running parameter server 1\n"
    saved = set((tmp_path / "model/flags").read_text().split())
    assert {"--init_learning_rate=0.005", "--crop=none", "--num_classes=2"} <= saved


def test_harmless_flags_share_one_notice():
    flags = {"model": "mlp", "num_batches": 1, "xla": True, "all_reduce_spec": "nccl"}
    log = train(flags | {"staged_vars": False, "undefok": "mine", "mine": 1}).stderr
    assert log.count("change nothing") == 1 and "--xla, --all_reduce_spec\n" in log


@pytest.mark.parametrize(
    "flag",
    [
        {"staged_vars": True},
        {"variable_consistency": "relaxed"},
        {"forward_only": True},
        {"graph_file": "graph.txt"},
        {"resize_method": "bicubic"},
        {"fp16_vars": True},
    ],
)
def test_flags_that_would_matter_are_refused_with_the_reason(flag):
    assert f"--{next(iter(flag))}=" in (message := refusal({"model": "mlp"} | flag))
    assert "is not supported: " in message


def test_a_data_name_brings_its_defaults(job):
    flags = job | {"data_name": "imagenet", "model": "resnet18", "batch_size": 64}
    train(flags | {"num_epochs": 1, "display_every": 1, "resnet_base_lr": 0.4})
    rates = [step["learning_rate"] for step in metrics(job["train_dir"], "step")]
    assert rates[2] - rates[1] == pytest.approx(0.1 / (5 * 4))
    output = train(job | {"data_name": "imagenet", "train_dir": None}).stdout
    assert "Num batches: 100\n" in output and "Optimizer:   sgd\n" in output


def test_a_data_name_marks_the_line_as_tf_cnn_benchmarks():
    flags = {"data_name": "cifar10", "learning_rate": 0.01, "num_batches": 1, "batch_size": 1}
    for model in (None, "alexnet"):
        output = train(flags | {"model": model, "num_warmup_batches": 0}).stdout
        assert f"Model:       {model or 'trivial'}\nDataset:     cifar10 (synthetic)" in output


def test_an_evaluator_follows_a_run(job, tmp_path):
    flags = {"eval": True, "eval_interval_secs": 1, "eval_dir": tmp_path / "eval"}
    with started(job | flags) as evaluator:
        wait_until(lambda: "Checkpoint not found in " in evaluator.output)
        train(job | {"num_batches": 30})

        def last_score():
            assert evaluator.process.poll() is None, evaluator.log
            (tmp_path / "eval").mkdir(exist_ok=True)
            events = EventAccumulator(str(tmp_path / "eval")).Reload()
            scores = events.Scalars("eval/loss") if events.Tags()["scalars"] else []
            return [score.value for score in scores if score.step == 30]

        assert wait_until(last_score)[0] == pytest.approx(
            metrics(job["train_dir"], "eval")[-1]["loss"]
        )
