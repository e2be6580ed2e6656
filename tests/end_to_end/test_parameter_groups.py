"""--layer_decay and --decay_vectors, against PyTorch with timm's parameter groups."""

import functools

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.optim import param_groups_layer_decay

import oracle
from idx_data import CLASSES, write_data_set
from jobs import mpirun, refusal, train, weights
from test_pytorch import TOLERANCE, errors_of_steps
from timm_steps import as_if_trained, timm_network

DECAY = 0.9
SGD = {"optimizer": "sgd", "init_learning_rate": 1, "num_batches": 1}


def timms_groups(net, rate, weight_decay):
    skipped = net.no_weight_decay() if hasattr(net, "no_weight_decay") else set()
    skipped |= {"reg_token"}  # timm decays it, alone among the tokens.
    groups = param_groups_layer_decay(net, weight_decay, skipped, layer_decay=DECAY)
    return [group | {"lr": rate * group["lr_scale"]} for group in groups]


def groups_by_layer(net, rate, weight_decay):
    """A model with no blocks has a group for each layer."""
    layers = [layer for layer in net.modules() if hasattr(layer, "weight")]
    return [
        {"params": [tensor], "lr": rate * DECAY**depth, "weight_decay": decay}
        for depth, layer in enumerate(reversed(layers))
        for tensor, decay in ((layer.weight, weight_decay), (layer.bias, 0))
    ]


@pytest.mark.parametrize(
    ("flags", "optimizer"),
    [
        ({"optimizer": "sgd", "exchange_factors": False}, torch.optim.SGD),
        (
            {"optimizer": "momentum", "deterministic": True},
            functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True),
        ),
        (
            {"optimizer": "adam", "adam_epsilon": 1e-12},
            functools.partial(torch.optim.Adam, eps=1e-12),
        ),
        (
            {"optimizer": "adamw", "adam_epsilon": 1e-12, "weight_decay": 10},
            functools.partial(torch.optim.AdamW, eps=1e-12),
        ),
    ],
)
def test_optimizers_follow_pytorch_with_groups_on_two_ranks(flags, optimizer):
    rate = 0.001 if flags["optimizer"].startswith("adam") else 0.05
    flags = {"num_batches": 4, "init_learning_rate": rate, "weight_decay": 0.5} | flags
    errors = errors_of_steps(
        "mlp",
        28,
        23,
        flags | {"batch_size": 5, "layer_decay": DECAY, "decay_vectors": False},
        lambda net: optimizer(groups_by_layer(net, rate, flags["weight_decay"])),
        launcher=mpirun(2),
    )
    assert max(errors.values()) < 1e-3


def rates_of(folder, job, run=train):
    """Each tensor's first update with --layer_decay, as a share of its update without."""
    job = job | {"batch_size": 4, "disable_dropout": True}
    runs = {"start": {"init_learning_rate": 0}, "plain": {}, "decayed": {"layer_decay": DECAY}}
    for name, flags in runs.items():
        run(job | flags | {"train_dir": folder / name})
    start, plain, decayed = (load_file(folder / name / "model.safetensors") for name in runs)
    return {
        name: (torch.dist(decayed[name], tensor) / torch.dist(plain[name], tensor)).item()
        for name, tensor in start.items()
        if "running_" not in name
    }


@pytest.mark.parametrize("optimizer", ["rmsprop", "lars"])
def test_the_other_optimizers_scale_their_steps(job, tmp_path, optimizer):
    rates = rates_of(tmp_path, job | SGD | {"optimizer": optimizer})
    layers = {"conv1": 3, "conv2": 2, "fc1": 1, "fc2": 0}
    assert rates == pytest.approx({n: DECAY ** layers[n.split(".")[0]] for n in rates}, rel=1e-3)


def test_the_gpu_takes_the_same_groups(gpu, job, tmp_path):
    job |= {"model": "mlp", "optimizer": "adamw", "init_learning_rate": 0.01, "num_batches": 2}
    job |= {"weight_decay": 20, "layer_decay": 0.5, "decay_vectors": False, "precision": "fp32"}
    job |= {"adam_epsilon": 1e-3}
    train(job | {"train_dir": tmp_path / "cpu"})
    gpu.train(job | {"train_dir": tmp_path / "gpu"})
    ours, theirs = (load_file(tmp_path / run / "model.safetensors") for run in ("gpu", "cpu"))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_a_resnet_steps_as_pytorch_does_with_timms_groups():
    def optimizer(net):
        twin = timm.create_model("resnet18", num_classes=CLASSES)
        twin.load_state_dict(net.state_dict(keep_vars=True), assign=True)
        return torch.optim.SGD(timms_groups(twin, 1, 0.5))

    flags = SGD | {"weight_decay": 0.5, "layer_decay": DECAY, "decay_vectors": False}
    assert max(errors_of_steps("resnet18", 32, 16, flags, optimizer).values()) < TOLERANCE


@pytest.mark.parametrize(
    "model",
    [
        "vit_tiny_patch16_224",
        "convnext_atto",
        "mobilenetv3_small_100",
        *(
            pytest.param(model, marks=pytest.mark.long)
            for model in [
                "deit3_small_patch16_224",
                "vit_small_patch14_reg4_dinov2",
                "convnext_tiny",
                "efficientnet_b0",
                "efficientnetv2_s",
                "mobilenetv3_large_100",
                "resnet18d",
                "seresnext50_32x4d",
            ]
        ),
    ],
)
def test_each_family_has_timms_rate_and_decay_for_each_tensor(tmp_path, model):
    """Apart from its decay, AdamW's first step moves a tensor's values by just their rate."""
    rate, weight_decay, side = 0.1, 2, 56 if "patch14" in model else 64
    torch.manual_seed(0)
    net = as_if_trained(timm_network(model))
    save_file(oracle.tensors(net), tmp_path / "start")
    job = {"model": model, "init_weights": tmp_path / "start", "train_dir": tmp_path / "run"}
    job |= {"data_dir": write_data_set(tmp_path / "data", CLASSES, side=side, channels=3)}
    job |= {"batch_size": 4, "num_batches": 1, "optimizer": "adamw", "adam_epsilon": 1e-18}
    job |= {"init_learning_rate": rate, "num_learning_rate_warmup_epochs": 0, "drop_path_rate": 0}
    train(job | {"weight_decay": weight_decay, "layer_decay": DECAY, "decay_vectors": False})

    ours = load_file(tmp_path / "run/model.safetensors")
    names = {tensor: name for name, tensor in net.named_parameters()}
    moves = {}
    for group in timms_groups(net, rate, weight_decay):
        for tensor in group["params"]:
            decayed = tensor * (1 - group["lr"] * group["weight_decay"])
            moves[names[tensor]] = (ours[names[tensor]] - decayed).abs().max().item() / group["lr"]
    assert len(moves) == len(names)
    assert {name: move for name, move in moves.items() if abs(move - 1) > 0.01} == {}


def test_an_asynchronous_run_spares_vectors_too(job, tmp_path):
    job |= SGD | {"model": "mlp", "init_learning_rate": 0.1, "weight_decay": 1, "num_batches": 3}
    train(job | {"train_dir": tmp_path / "all"})
    job |= {"decay_vectors": False}
    train(job | {"train_dir": tmp_path / "sync"})
    served = {"cross_replica_sync": False, "local_workers": 1, "num_ps": 1}
    train(job | served | {"train_dir": tmp_path / "async"})
    ours, theirs = (load_file(tmp_path / run / "model.safetensors") for run in ("async", "sync"))
    torch.testing.assert_close(ours, theirs)
    assert weights(tmp_path / "all") != weights(tmp_path / "sync")
    assert "--layer_decay" in refusal(job | {"cross_replica_sync": False, "layer_decay": DECAY})
