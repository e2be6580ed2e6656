"""One training step of a model from the zoo, beside timm's in float64."""

import copy
import re
import tempfile
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import oracle
from idx_data import CLASSES, write_data_set
from jobs import train

# Each case is a model, the side of its images and their number. The transformers get other sides
# than their positions are stored for, and the D network gets one that its pools do not divide.
MEMBERS = {
    "vit": ("vit_tiny_patch16_224", 48, 3),
    "dinov2": ("vit_small_patch14_reg4_dinov2", 28, 2),
    "convnext": ("convnext_atto", 64, 3),
    "efficientnet": ("efficientnet_b0", 64, 8),
    "mobilenet_v3": ("mobilenetv3_small_100", 64, 4),
    "se_resnext": ("seresnext50_32x4d", 64, 4),
    "resnet_d": ("resnet18d", 72, 4),
    "densenet": ("densenet121", 64, 4),
}

PLAIN_SGD = {"num_batches": 1, "optimizer": "sgd", "init_learning_rate": 1, "weight_decay": 0}


def timm_network(model, classes=CLASSES, **options):
    if model.startswith(("vit", "deit")):
        options["dynamic_img_size"] = True
    return timm.create_model(model, num_classes=classes, **options)


@torch.no_grad()
def as_if_trained(net):
    """A new network has biases, tokens and scales at or near 0, which would hide their faults."""
    for name, tensor in net.named_parameters():
        if name.endswith("gamma"):
            tensor.uniform_(0.2, 0.6)
        elif name.endswith("qkv.weight"):
            tensor.mul_(3)  # Attention is then far from uniform.
        elif name.endswith(("bias", "_token", "pos_embed")):
            tensor.normal_(0, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.8, 1.2)
    return net


@torch.no_grad()
def well_conditioned(net):
    """Without this, PyTorch's own fp32 step misses the tolerance, by rounding alone."""
    # timm starts an EfficientNet's head far larger when it has few classes.
    net.get_classifier().weight.normal_(0, 0.04)
    for name, block in net.named_modules():
        # Residual branches at full scale make the gradients grow from layer to layer.
        if getattr(block, "has_skip", False) or hasattr(block, "zero_init_last"):
            last = [norm for norm in block.children() if isinstance(norm, nn.BatchNorm2d)][-1]
            last.weight.mul_(0.1)
        # One flipped ReLU in a small map changes a gradient by 2%. With this shift, few flip.
        if re.fullmatch(r".*denselayer.*norm.|layer.*bn[12]", name):
            block.bias.add_(2)
    return net


def in_parts(tensors):
    """Splits the tensors in which one part's large update would hide a fault in another's."""
    apart = {}
    for name, tensor in tensors.items():
        if ".qkv." in name:
            parts = zip("qkv", tensor.chunk(3), strict=True)
            apart |= {name.replace("qkv", letter): part for letter, part in parts}
        elif name == "pos_embed":
            apart |= {"pos_embed.first": tensor[:, :1], "pos_embed.rest": tensor[:, 1:]}
        else:
            apart[name] = tensor
    return apart


class Step:
    """Both programs start from the same weights, and take one step of SGD on the same images."""

    def __init__(self, model, side, samples, **timm_options):
        torch.manual_seed(0)
        self.model, self.side, self.samples = model, side, samples
        self.net = well_conditioned(as_if_trained(timm_network(model, **timm_options)))
        self.before = oracle.tensors(self.net)
        self.batch = self.expected = None

    def ours(self, run=train, **flags):
        """Returns trainerd's tensors after the step. `run` starts it, as `train` does."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save_file(self.before, folder / "start")
            data = write_data_set(folder / "data", self.samples, side=self.side, channels=3)
            job = {
                "model": self.model,
                "data_dir": data,
                "num_classes": CLASSES,
                "train_dir": folder / "run",
                "init_weights": folder / "start",
                "batch_size": self.samples,
                "global_batch_size": self.samples,
            }
            run(job | PLAIN_SGD | flags)
            self.batch = oracle.inputs(folder / "run/model.safetensors", data, "train")
            return load_file(folder / "run/model.safetensors")

    def theirs(self):
        """Returns timm's tensors after a step on the batch that trainerd took."""
        net = copy.deepcopy(self.net).double()
        images, labels = self.batch
        nn.functional.cross_entropy(net(images), labels).backward()
        torch.optim.SGD(net.parameters(), 1).step()
        return oracle.tensors(net)

    def errors_of(self, ours):
        self.expected = self.expected or self.theirs()
        return oracle.update_errors(*map(in_parts, (self.before, ours, self.expected)))

    def errors(self, run=train, **flags):
        """For each tensor, the error of its whole update as a share of that update."""
        return self.errors_of(self.ours(run, **flags))


def assert_within_tolerance(errors):
    print(f"worst: {max(errors.values()):.2g} in {max(errors, key=errors.get)}")
    assert {name: error for name, error in errors.items() if not error <= oracle.TOLERANCE} == {}
