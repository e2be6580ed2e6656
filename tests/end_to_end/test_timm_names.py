"""The models that have timm's names are timm's, and their weights move both ways."""

import collections
import json
import tempfile
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import image_data as images
import oracle
from jobs import refusal, train, trainerd
from libraries import as_files, logits, outputs_of, relative_error
from timm_steps import as_if_trained, timm_network

# timm has these names too, but they are tf_cnn_benchmarks' networks, which test_zoo.py checks.
CLASSIC = {"vgg11", "vgg16", "vgg19", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"}
FIRST_OF_TIMMS = "resnet18d"


@pytest.fixture(scope="module")
def names():
    """The zoo lists the models with timm's names last."""
    listed = trainerd("models", "--names").stdout.split()
    chosen = listed[listed.index(FIRST_OF_TIMMS) :]
    assert set(filter(timm.is_model, listed)) == CLASSIC | set(chosen)
    return chosen


def table(*words):
    """The rows of `trainerd models`, without its header and its footnote."""
    rows = trainerd("models", *words, "--num_classes=1000").stdout.split("\n\n")[0]
    return [row.split() for row in rows.splitlines()[1:]]


class WithoutInitialization(torch.overrides.TorchFunctionMode):
    """Skips the functions that work in place, which take seconds even on the meta device."""

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function.__name__.endswith("_") and not function.__name__.endswith("__"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def test_every_model_has_timms_tensors_parameter_count_and_input_size(names):
    tensors = collections.defaultdict(dict)
    for model, tensor, shape in table(*names, "--tensors"):
        tensors[model][tensor] = json.loads(shape)
    rows = table(*names)
    assert [row[0] for row in rows] == names
    for model, size, _, count, *_ in rows:
        with torch.device("meta"), WithoutInitialization():
            net = timm.create_model(model, num_classes=1000)
        state = net.state_dict().items()
        theirs = {name: [*t.shape] for name, t in state if "num_batches_tracked" not in name}
        assert tensors[model] == theirs, model
        assert count == f"{sum(tensor.numel() for tensor in net.parameters()):,}", model
        # DINOv2 is nearly always used at 224 pixels, although its positions are for 518.
        side = 224 if "dinov2" in model else net.pretrained_cfg["input_size"][1]
        assert size == f"{side}x{side}x3", model


@pytest.mark.parametrize(
    "model",
    [
        "mobilenetv3_small_100",
        pytest.param("vit_tiny_patch16_224", marks=pytest.mark.long),
        pytest.param("convnext_atto", marks=pytest.mark.long),
        pytest.param("densenet121", marks=pytest.mark.long),
        pytest.param("efficientnet_b0", marks=pytest.mark.long),
        pytest.param("seresnext50_32x4d", marks=pytest.mark.long),
        pytest.param("deit3_small_patch16_224", marks=pytest.mark.long),
        pytest.param("vit_small_patch14_reg4_dinov2", marks=pytest.mark.long),
    ],
)
def test_new_weights_have_timms_spread(few_photos, tmp_path, model):
    job = {"model": model, "data_dir": few_photos, "train_dir": tmp_path, "batch_size": 2}
    train(job | {"num_batches": 1, "optimizer": "sgd", "init_learning_rate": 0})
    ours = load_file(tmp_path / "model.safetensors")
    torch.manual_seed(0)
    theirs = dict(timm_network(model, 1000).named_parameters())
    # PyTorch's layers start with a small random bias, and trainerd's with none. Our head for four
    # classes must be like timm's for 1,000, because timm's own for four would be large.
    names = [name for name in theirs if not name.endswith("bias")]

    def spreads(tensors):
        return {name: tensors[name].square().mean().sqrt().item() for name in names}

    assert spreads(ours) == pytest.approx(spreads(theirs), rel=0.25)


def error_in_timm(weights, scratch):
    """Loads the file into timm, and compares the logits of both programs on random images."""
    about = oracle.metadata(weights)
    net = timm_network(about["model"], len(json.loads(about["class_names"])))
    net.load_state_dict(load_file(weights))
    pixels = torch.randint(256, (2, *json.loads(about["input_shape"])), dtype=torch.uint8)
    ours = logits(weights, as_files(pixels, scratch), "--eval_crop_fraction=1")
    scaling = {
        k: torch.tensor(v).view(-1, 1, 1) for k, v in json.loads(about["input_scaling"]).items()
    }
    return relative_error(ours, outputs_of(net, pixels * scaling["scale"] + scaling["offset"]))


def fine_tune(model, data, folder, **flags):
    """Starts from timm's network for ImageNet, and returns its tensors and the log."""
    torch.manual_seed(0)
    start = oracle.tensors(as_if_trained(timm_network(model, 1000)))
    save_file(start, folder / "start.safetensors")
    job = {"model": model, "init_weights": folder / "start.safetensors", "data_dir": data}
    job |= {"batch_size": 4, "num_batches": 2, "train_dir": folder / "run"}
    return start, train(job | flags).stderr


@pytest.fixture(scope="module")
def few_photos(tmp_path_factory):
    return images.as_folders(tmp_path_factory.mktemp("few"), images.make_splits(8, 4))


@pytest.mark.parametrize(
    ("model", "side"),
    [("deit_tiny_patch16_224", 48), ("convnext_atto", 40), ("tf_efficientnet_b0", 45)],
)
def test_fine_tuning_for_other_classes_at_another_size_saves_what_timm_loads(
    few_photos, tmp_path, model, side
):
    start, log = fine_tune(model, few_photos, tmp_path, image_size=side)
    assert "for 1000 classes and the data has 4" in log
    ours = load_file(tmp_path / "run/model.safetensors")
    assert [name for name, tensor in start.items() if torch.equal(tensor, ours[name])] == []
    assert error_in_timm(tmp_path / "run/model.safetensors", tmp_path) < 1e-4


@pytest.mark.parametrize(
    ("model", "head"),
    [
        ("vit_tiny_patch16_224", "head"),
        ("convnext_atto", "head.fc"),
        ("mobilenetv3_small_100", "classifier"),
    ],
)
def test_a_frozen_body_leaves_only_the_new_head_to_learn(few_photos, tmp_path, model, head):
    start, log = fine_tune(model, few_photos, tmp_path, image_size=32, freeze="body")
    assert "--optimizer=adamw" in log and "--drop_path_rate" not in log
    ours = load_file(tmp_path / "run/model.safetensors")
    assert ours.pop(f"{head}.weight").shape[0] == 4 and ours.pop(f"{head}.bias").any()
    assert all(torch.equal(tensor, start[name]) for name, tensor in ours.items())


@pytest.mark.long
def test_every_model_below_40_million_parameters_computes_as_in_timm(names, few_photos, tmp_path):
    errors = {}
    for model, _, _, count, *_ in table(*names):
        if int(count.replace(",", "")) >= 40e6:
            continue
        with tempfile.TemporaryDirectory(dir=tmp_path) as scratch:
            folder = Path(scratch)
            side = 56 if "patch14" in model else 64
            fine_tune(model, few_photos, folder, image_size=side, num_batches=1, optimizer="sgd")
            errors[model] = error_in_timm(folder / "run/model.safetensors", folder)
    print(f"{len(errors)} models, worst: {max(errors.values()):.2g}")
    assert {model: error for model, error in errors.items() if not error < 1e-4} == {}


def test_a_transformer_gets_whole_patches(tmp_path):
    data = images.as_folders(tmp_path / "data", images.make_splits(8, 4, side=20))
    job = {"model": "vit_tiny_patch16_224", "data_dir": data, "batch_size": 4, "num_batches": 1}
    assert "loaded at 32x32" in train(job).stderr
    assert "Try --image_size=48" in refusal(job | {"image_size": 40})


def test_a_model_without_drop_path_refuses_a_rate(job):
    assert "lenet has no drop path" in refusal(job | {"drop_path_rate": 0.1})
