"""trainerd's steps against PyTorch's in float64."""

import functools
import re
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import oracle
from idx_data import CLASSES, write_data_set
from jobs import ONE_HOST, ROOT, metrics, mpirun, train
from oracle import TOLERANCE

SMALL = [("mlp", 28, 16), ("lenet", 28, 16), ("small_vgg", 28, 16), ("vgg16", 64, 4)]
SMALL += [("resnet50_v1.5", 64, 8), ("resnet50", 64, 8), ("resnet20", 32, 8)]
SMALL += [("resnet18", 64, 8), ("mobilenet", 64, 16)]
FULL = [("vgg16", 224, 2), ("resnet50_v1.5", 224, 4)]


def starting_network(model, channels, side):
    net = oracle.without_dropout(oracle.twin(model, channels, side))
    for name, layer in net.named_modules():
        if re.fullmatch(r"layer.*\.bn3", name):
            nn.init.constant_(layer.weight, 0.1)  # At 1, fp32 gradients are 2% off in PyTorch too.
        # MobileNetV2's branches get the same start. At 1, rounding grows enough to flip a ReLU6
        # in its last blocks, where one value is nearly 2% of a bias's gradient.
        if getattr(layer, "use_res_connect", False):
            nn.init.constant_(layer.conv[-1].weight, 0.1)
    return net


def errors_of_steps(model, side, samples, flags, make_optimizer, **options):
    """For each tensor, the error of its whole update as a share of that update."""
    channels = 1 if side == 28 else 3
    net = starting_network(model, channels, side)
    before = oracle.tensors(net)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_file(before, folder / "start")
        job = {
            "model": model,
            "data_dir": write_data_set(folder / "data", samples, side=side, channels=channels),
            "num_classes": CLASSES,
            "train_dir": folder / "run",
            "init_weights": folder / "start",
            "disable_dropout": True,
            "batch_size": samples,
            "global_batch_size": samples,  # Every step has all samples, in whatever order.
        }
        train(job | flags, **options)
        ours = load_file(folder / "run" / "model.safetensors")
        images, labels = oracle.inputs(folder / "run/model.safetensors", folder / "data", "train")

    optimizer = make_optimizer(net.double())
    for _ in range(flags["num_batches"]):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        optimizer.step()
    return oracle.update_errors(before, ours, oracle.tensors(net))


def errors_of_one_step(model, side, samples, **options):
    flags = {"num_batches": 1, "optimizer": "sgd", "init_learning_rate": 1, "weight_decay": 0}
    return errors_of_steps(
        model, side, samples, flags, lambda net: torch.optim.SGD(net.parameters(), 1), **options
    )


@pytest.mark.parametrize(
    ("model", "side", "samples"),
    [*SMALL, *(pytest.param(*c, marks=pytest.mark.long) for c in FULL)],
)
def test_a_step_updates_each_tensor_as_pytorch_does(model, side, samples):
    errors = errors_of_one_step(model, side, samples)
    print(f"worst: {max(errors.values()):.2g} in {max(errors, key=errors.get)}")
    assert {name: error for name, error in errors.items() if not error <= TOLERANCE} == {}


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        ("lenet", "dense weight"),
        ("lenet", "dense input"),
        ("lenet", "conv bias"),
        ("lenet", "pool input"),
        ("small_vgg", "norm weight"),
        ("small_vgg", "norm input"),
        ("vgg16", "conv input"),
        ("resnet50_v1.5", "conv weight"),
        ("resnet50_v1.5", "norm bias"),
    ],
)
def test_that_comparison_fails_on_a_planted_error_of_3_percent(model, fault):
    errors = errors_of_one_step(
        *next(case for case in SMALL if case[0] == model),
        program=ROOT / "build/tests/faulty_trainerd",
        env=ONE_HOST | {"PLANTED_FAULT": fault},
    )
    assert max(errors.values()) > TOLERANCE


class TensorFlowRmsProp(torch.optim.Optimizer):
    """Unlike PyTorch's, its mean square starts at 1 and has epsilon under the root."""

    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, {})
        self.rate, self.weight_decay = lr, weight_decay

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            gradient = weight.grad + self.weight_decay * weight
            state["square"] = 0.9 * state.get("square", 1) + 0.1 * gradient**2
            scaled = self.rate * gradient / (state["square"] + 1).sqrt()
            state["step"] = 0.9 * state.get("step", 0) + scaled
            weight -= state["step"]


class Lars(torch.optim.SGD):
    """Biases get neither the ratio nor the decay."""

    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, lr, momentum=0.9)
        self.decay = weight_decay

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            if weight.ndim > 1:
                ratio = 0.02 * weight.norm() / (weight.grad.norm() + self.decay * weight.norm())
                weight.grad = ratio * (weight.grad + self.decay * weight)
        super().step()


class ClipsNorm(torch.optim.SGD):
    def step(self):
        assert nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.5) > 0.5
        super().step()


class ClipsValues(torch.optim.SGD):
    """As tf_cnn_benchmarks, with the decay inside the limit."""

    def __init__(self, parameters, lr, weight_decay):
        super().__init__(parameters, lr)
        self.decay = weight_decay

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.grad = (weight.grad + self.decay * weight).clamp(-0.004, 0.004)
        super().step()


class Averages(torch.optim.SGD):
    """Leaves the average in place of the weights after its fifth step."""

    count = 0

    @torch.no_grad()
    def step(self):
        weights = self.param_groups[0]["params"]
        self.count += 1
        if self.count == 1:
            self.means = [weight.clone() for weight in weights]
        super().step()
        for mean, weight in zip(self.means, weights, strict=True):
            mean.lerp_(weight, 1 - min(0.3, self.count / (self.count + 9)))
            if self.count == 5:
                weight.copy_(mean)


OPTIMIZERS = {
    "lars": ({"optimizer": "lars", "lars_trust": 0.02}, Lars),
    "norm clipping": ({"optimizer": "sgd", "gradient_clip_norm": 0.5}, ClipsNorm),
    "value clipping": ({"optimizer": "sgd", "gradient_clip": 0.004}, ClipsValues),
    "averaging": ({"optimizer": "sgd", "ema_decay": 0.3}, Averages),
    "adamw": (
        {"optimizer": "adamw", "adam_epsilon": 1e-12},
        functools.partial(torch.optim.AdamW, eps=1e-12),
    ),
    "sgd": ({"optimizer": "sgd"}, torch.optim.SGD),
    "momentum": (
        {"optimizer": "momentum", "nesterov": False},
        functools.partial(torch.optim.SGD, momentum=0.9),
    ),
    "nesterov": (
        {"optimizer": "momentum", "momentum": 0.8},
        functools.partial(torch.optim.SGD, momentum=0.8, nesterov=True),
    ),
    "rmsprop": ({"optimizer": "rmsprop"}, TensorFlowRmsProp),
    # The two place epsilon differently, so it is made too small to matter.
    "adam": (
        {"optimizer": "adam", "adam_epsilon": 1e-12},
        functools.partial(torch.optim.Adam, eps=1e-12),
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_follow_pytorch_over_uneven_slices_on_two_ranks(name):
    flags, optimizer = OPTIMIZERS[name]
    rate = 0.001 if name.startswith("adam") else 0.05
    flags = flags | {"num_batches": 5, "init_learning_rate": rate, "weight_decay": 0.1}
    errors = errors_of_steps(
        "mlp",
        28,
        23,
        flags | {"batch_size": 5},
        lambda net: optimizer(net.parameters(), lr=rate, weight_decay=0.1),
        launcher=mpirun(2),
    )
    assert max(errors.values()) < 1e-3


def test_frozen_layers_stay_as_they_are_and_the_rest_learns_as_in_pytorch():
    def optimizer(net):
        for layer in (net.conv1, net.bn1, net.layer1, net.layer2):
            layer.eval().requires_grad_(False)
        return torch.optim.SGD([p for p in net.parameters() if p.requires_grad], 0.1)

    flags = {"num_batches": 1, "optimizer": "sgd", "init_learning_rate": 0.1, "weight_decay": 0}
    errors = errors_of_steps("resnet20", 32, 8, flags | {"freeze": "layer2"}, optimizer)
    assert max(errors.values()) < TOLERANCE
    assert errors["conv1.weight"] == errors["layer2.2.bn2.running_var"] == 0


def test_weight_decay_spares_batch_norms():
    def optimizer(net):
        named = list(net.named_parameters())
        decayed = {"params": [p for name, p in named if "bn" not in name], "weight_decay": 0.5}
        return torch.optim.SGD([decayed, {"params": [p for name, p in named if "bn" in name]}], 1)

    flags = {"num_batches": 1, "optimizer": "sgd", "init_learning_rate": 1, "weight_decay": 0.5}
    assert max(errors_of_steps("small_vgg", 28, 16, flags, optimizer).values()) < TOLERANCE


@pytest.mark.parametrize(
    ("model", "image_size"),
    [
        ("mlp", 7),
        ("lenet", None),
        ("small_vgg", None),
        ("vgg16", None),
        ("resnet50", 33),
        ("resnet50_v1.5", 33),
        ("inception3", 107),
        ("inception4", 75),
        ("vgg11", None),
        ("resnet34", 33),
        ("mobilenet", 33),
    ],
)
def test_pytorch_gets_the_same_validation_from_the_saved_weights(job, model, image_size):
    train(job | {"model": model, "image_size": image_size, "num_batches": 2})
    theirs = oracle.evaluate(job["train_dir"] / "model.safetensors", job["data_dir"])
    ours = metrics(job["train_dir"], "eval")[-1]
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-4)
