"""ONNX files that are damaged, too large, or not what trainerd trains."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from safetensors.numpy import load_file

from jobs import TRAINERD, mpirun, only_error, refusal, refusal_of, train, trainerd
from onnx_graphs import classifier, large_models, looped, mutants, nested, small_models


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def chain(length, op="Relu"):
    names = ["x", *map(str, range(length - 1)), "y"]
    return classifier([node(op, [names[i]], [names[i + 1]]) for i in range(length)])


def with_constants(count, size):
    sums = [node("Add", [f"c{i}", "c0"], [f"c{i + 1}"]) for i in range(count)]
    last = node("Add", ["x", f"c{count}"], ["y"])
    return classifier([node("ConstantOfShape", ["size"], ["c0"]), *sums, last], size=[size])


def test_an_unknown_op_is_named_with_its_node_once_for_the_whole_job(job, tmp_path):
    model = classifier([node("Mish", ["x"], ["y"], name="stem/act")])
    path = saved(model, tmp_path / "net.onnx")
    error = refusal(job | {"model": path}, mpirun(2))
    assert f"{path}: node 'stem/act' (Mish): trainerd has no op Mish" in error
    assert not job["train_dir"].exists()


BAD_GRAPHS = {
    "no op my.ops.Relu": lambda: classifier([node("Relu", ["x"], ["y"], domain="my.ops")]),
    "no earlier node gives 'y'": lambda: classifier([node("Add", ["x", "y"], ["y"])]),
    "1 or 3 channels, not [2, 4, 4, 5]": lambda: classifier(dims=(2, 4, 4, 5)),
    "a fixed height and width": lambda: classifier(dims=(2, 3, "height", "width")),
    "its weight [10, 3] does not fit its input [2, 1]": lambda: classifier(dims=(2, 1, 4, 4)),
    "nested more than 8 deep": lambda: nested(9),
    "more than 100000 nodes": lambda: chain(100_000, "Identity"),
    "layers, and the limit is 8192": lambda: chain(8192),
    "runs more than 200000 nodes": lambda: looped(2**62),
    "a constant may have 4194304 values": lambda: with_constants(1, 2**30),
    "more than 2^25 constant values": lambda: with_constants(100, 2**20),
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_gets_its_reason(tmp_path, message):
    assert message in refusal_of("models", saved(BAD_GRAPHS[message](), tmp_path / "net.onnx"))


def test_graphs_at_the_limits_import(tmp_path):
    for model in (nested(8), looped(1000), chain(99_990, "Identity")):
        path = saved(model, tmp_path / "net.onnx")
        assert trainerd("models", path).stdout.splitlines()[1].split()[2:4] == ["10", "30"]


def test_a_file_that_is_no_model_is_refused(tmp_path):
    path = tmp_path / "net.onnx"
    assert "No such file" in refusal_of("models", path)
    for content in (b"", b"version https://git-lfs", classifier().SerializeToString()[:-40]):
        path.write_bytes(content)
        assert "not an ONNX model" in refusal_of("models", path)


def test_an_idle_dropout_stays_idle_with_a_notice(tmp_path):
    model = classifier([node("Dropout", ["x", "ratio"], ["y"])], ratio=np.float32(0.5))
    path = saved(model, tmp_path / "net.onnx")
    assert "switched off" in trainerd("models", path).stderr


def test_a_tensor_that_two_layers_use_in_another_tools_file_becomes_two(job, tmp_path):
    convs = [node("Conv", ["x", "w"], ["once"]), node("Conv", ["once", "w"], ["y"])]
    model = classifier(convs, w=np.eye(3, dtype="f").reshape(3, 3, 1, 1))
    log = train(job | {"model": saved(model, tmp_path / "net.onnx"), "num_batches": 1}).stderr
    assert "does not record the names of w_1" in log
    assert set(load_file(job["train_dir"] / "model.safetensors")) == {"w", "w_1", "fc.weight"}


def with_external_data(folder, location, **more):
    model = classifier()
    tensor = model.graph.initializer[0]
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": location} | more).items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(model, folder / "net.onnx"), data


def test_external_data_must_lie_inside_the_models_folder(job, tmp_path):
    folder = tmp_path / "model"
    (folder / "below").mkdir(parents=True)
    path, data = with_external_data(folder, "below/weights", offset=8)
    (folder / "below/weights").write_bytes(bytes(8) + data)
    still = {"model": path, "num_batches": 1, "optimizer": "sgd", "init_learning_rate": 1e-30}
    train(job | still)
    assert load_file(job["train_dir"] / "model.safetensors")["fc.weight"].tobytes() == data

    outside = tmp_path / "model-weights"
    outside.write_bytes(data)
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in (outside, "../model-weights", "below/../../gone", "link", "up/model-weights"):
        error = refusal_of("models", with_external_data(folder, location)[0])
        assert f"'{location}'" in error and f"outside the model's folder, {folder}" in error

    for location, more, message in (
        ("gone", {}, "is not a file in"),
        ("below", {}, "is not a file in"),
        ("below/weights", {"offset": 12}, "are not inside"),
        ("below/weights", {"offset": -1}, "are not inside"),
        ("below/weights", {"length": 4}, "has 4 bytes, not 120"),
    ):
        assert message in refusal_of("models", with_external_data(folder, location, **more)[0])


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.long)])
def test_a_damaged_graph_imports_or_gets_one_message(tmp_path, count):
    statuses = set()
    for model in mutants(large_models() + small_models(), count, seed=count):
        path = saved(model, tmp_path / "net.onnx")
        result = subprocess.run([TRAINERD, "models", path], capture_output=True, text=True)
        assert result.returncode in (0, 2), result.stderr
        assert result.returncode == 0 or str(path) in only_error(result.stderr)
        statuses.add(result.returncode)
    assert statuses == {0, 2}
