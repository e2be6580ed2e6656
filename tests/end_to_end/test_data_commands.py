"""`trainerd data fetch` and `pack`."""

import gzip
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from PIL import Image

import image_data as images
from jobs import ONE_HOST, contents, metrics, only_error, refusal, train
from mirror import mirror

LABELS = "train-labels-idx1-ubyte.gz"
DIRECT = ONE_HOST | {"no_proxy": "*"}


@pytest.fixture(scope="module")
def fashion():
    if not os.environ.get("FASHION_MNIST_DIR"):
        pytest.skip("it takes the data, in $FASHION_MNIST_DIR")
    return {
        path.name: path.read_bytes() for path in Path(os.environ["FASHION_MNIST_DIR"]).iterdir()
    }


def fetch(name, url, folder, status=0):
    return train(
        {"data": f"fetch {name}", "mirror": url, "data_dir": folder}, status=status, env=DIRECT
    )


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_fetch_goes_on_where_it_broke_off(fashion, tmp_path, has_ranges):
    images.write(tmp_path / "t10k-labels-idx1-ubyte.gz.part", b"left by another file")
    with mirror(fashion, has_ranges, cuts=[LABELS]) as (url, requests):
        fetch("fashion-mnist", url, tmp_path)
        assert ((LABELS, 1000) in requests) == has_ranges
        requests.clear()
        fetch("fashion-mnist", url, tmp_path)
        assert not requests
    assert {path.name: content for path, content in contents(tmp_path).items()} == fashion


def test_a_fetch_keeps_nothing_that_fails_its_checksum(fashion, tmp_path):
    files = fashion | {LABELS: gzip.compress(b"other labels"), "cifar-10-binary.tar.gz": b"<html>"}
    with mirror(files) as (url, _):
        for name in ("fashion-mnist", "mnist", "cifar10"):
            assert "fails its checksum" in only_error(fetch(name, url, tmp_path / name, 1).stderr)
        assert [path.name for path in contents(tmp_path)] == ["train-images-idx3-ubyte.gz"]
        assert "is there already" in only_error(
            fetch("mnist", url, tmp_path / "fashion-mnist", 2).stderr
        )
    with mirror({}) as (url, _):
        assert "404" in only_error(fetch("mnist", url, tmp_path / "mnist", 1).stderr)


def test_mnist_passes_its_checksums(public, tmp_path):
    with mirror({path.name: path.read_bytes() for path in (public / "mnist").iterdir()}) as (
        url,
        _,
    ):
        assert f"mnist is in {tmp_path}" in fetch("mnist", url, tmp_path).stdout


def members(folder, split):
    for shard in sorted(folder.glob(f"{split}-*.tar")):
        with tarfile.open(shard) as archive:
            parts = [archive.extractfile(member).read() for member in archive]
        yield from zip(parts[::2], map(int, parts[1::2]), strict=True)


def test_packing_keeps_every_image_and_shuffles_them(tmp_path):
    splits = images.make_splits(600, 28, side=48)
    source = images.as_folders(tmp_path / "data", splits)
    images.write(source / "train/ant/bad.jpg", "junk")
    flags = {"data": "pack", "data_dir": source, "output_dir": tmp_path / "shards"}
    assert "bad.jpg is neither" in train(flags | {"shard_size_mb": 1}).stderr
    packed = list(members(tmp_path / "shards", "train"))
    assert sorted(packed) == sorted(splits["train"])
    assert {label for _, label in packed[:30]} == {0, 1, 2, 3}
    info = json.loads((tmp_path / "shards/_info.json").read_text())
    assert info["class_names"] == images.NAMES
    lengths = info["splits"]["train"]["shard_lengths"]
    assert len(lengths) > 1 and sum(lengths) == 600

    assert "is not empty" in refusal(flags)
    assert "no shard was kept" in refusal(
        flags | {"output_dir": tmp_path / "none", "max_bad_records": 0}
    )
    assert not list((tmp_path / "none").iterdir())
    train(flags | {"output_dir": tmp_path / "small", "shorter_side": 20})
    sizes = {Image.open(io.BytesIO(i)).size for i, _ in members(tmp_path / "small", "validation")}
    assert sizes == {(20, 20)}


def test_packed_idx_data_validates_as_the_original(job, tmp_path):
    expected = train(job | {"num_batches": 9})
    train({"data": "pack", "data_dir": job["data_dir"], "output_dir": tmp_path / "shards"})
    result = train(job | {"eval": True, "data_dir": tmp_path / "shards"})
    assert metrics(job["train_dir"], "eval")[0]["top1"] > 0.2
    (line,) = [line for line in result.stdout.splitlines() if line.startswith("Accuracy")]
    assert line in expected.stdout


@pytest.mark.parametrize("name", ["", "fetch", "pack", "check", "bench"])
def test_each_command_has_help_with_an_example(name):
    assert f"\n  trainerd data {name}" in train({"data": f"{name} --help"}).stdout


def test_mistakes_in_a_command_are_named():
    assert "'data pak'. Did you mean `trainerd data pack`?" in refusal({"data": "pak"})
    assert "cifar10, not 'cifar'" in refusal({"data": "fetch cifar"})
    assert "needs --output_dir" in refusal({"data": "pack ."})
    assert "`trainerd data pack --help`" in refusal({"data": "pack .", "mixup": 1})
    assert "unknown flag --sheet" in refusal({"model": "mlp", "sheet": "x"})
