"""PyTorch modules of the kinds that users bring, and the ways to export them to ONNX."""

import copy
import math
import random
import warnings

import torch
from torch import nn
from torch.nn import functional

from idx_data import CLASSES

SCRIPT = {"dynamo": False, "do_constant_folding": False}
DYNAMIC_BATCH = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}

# The first four are those of docs/onnx.md. The others are the defaults, and other opsets.
EXPORTS = {
    "dynamo": {"optimize": False},
    "script": SCRIPT,
    "script, training": SCRIPT | {"training": torch.onnx.TrainingMode.TRAINING},
    "dynamo, training": {"optimize": False},
    "dynamo, optimized": {},
    "script, folded": {"dynamo": False},
    "dynamo, opset 18": {"optimize": False, "opset_version": 18},
    "dynamo, opset 23": {"optimize": False, "opset_version": 23},
    "dynamo, dynamic": {"optimize": False, "dynamic_shapes": ({0: "batch"},)},
    "script, opset 14, dynamic": SCRIPT | DYNAMIC_BATCH | {"opset_version": 14},
}


def export(net, path, how="script", side=16, batch=2):
    net = copy.deepcopy(net).train("training" in how)
    example = torch.zeros(batch, 3, side, side)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net, (example,), path, verbose=False, **EXPORTS[how])
    return path


class Mixed(nn.Module):
    """Convolutions, then each of PyTorch's forms of attention. It takes images of 16x16."""

    def __init__(self, norm=nn.BatchNorm2d, width=24):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), norm(width), nn.Hardswish())
        self.depthwise = nn.Conv2d(width, width, 3, 2, 2, dilation=2, groups=width, bias=False)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 17, width))
        layer = nn.TransformerEncoderLayer(width, 2, 40, 0.0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)  # Its layers start as equal copies.
        self.tokens_first = nn.MultiheadAttention(width, 3)
        self.mix = nn.Linear(width, width, bias=False)
        self.pool = nn.MultiheadAttention(width, 4, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images):
        x = functional.silu(self.depthwise(self.stem(images))).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        x = self.encoder(x).transpose(0, 1)
        x = (x + self.mix(self.tokens_first(x, x, x)[0])).transpose(0, 1)
        patches = x[:, 1:]
        return self.head(self.pool(x[:, :1], patches, patches, need_weights=False)[0][:, 0])


class Arrangements(nn.Module):
    """Ops in places where no family has them, so that most need a copy. It takes 16x16."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(1, 3, 1, 1))
        self.register_buffer("std", torch.rand(1, 3, 1, 1) + 1)
        self.fixed = torch.rand(8, 1, 1) + 0.5
        self.conv = nn.Conv2d(3, 8, (3, 2), (2, 1))
        self.gate = nn.Conv2d(8, 1, 3, padding=1)
        self.grid = nn.Parameter(torch.randn(1, 8, 3, 3))
        self.strength = nn.Parameter(torch.tensor(0.7))
        self.scale = nn.Parameter(torch.rand(8) + 0.5)
        self.shift = nn.Parameter(torch.randn(8))
        self.across_tokens = nn.Linear(16, 12)
        self.along_tokens = nn.Conv1d(8, 8, 3, padding=1)
        self.norm = nn.BatchNorm1d(8, momentum=0.3)
        self.query = nn.Parameter(torch.randn(1, 2, 8))
        self.pool = nn.MultiheadAttention(8, 2, batch_first=True)
        self.project = nn.Parameter(torch.randn(24, 12) / 4)
        self.head = nn.Linear(12, CLASSES)

    def forward(self, images):
        x = functional.pad((images - self.mean) / self.std, (0, 1, 0, 1))
        x = functional.relu6(4 * self.conv(x)) * self.fixed.to(x.dtype)
        x = functional.max_pool2d(functional.avg_pool2d(x, 3, (1, 2), 1), 3, 2, ceil_mode=True)
        x = x * self.gate(x).sigmoid()
        x = x + self.strength * functional.interpolate(self.grid, (4, 4), mode="bicubic")
        x = x.view(-1, 2, 4, 4, 4).transpose(1, 2).reshape(-1, 8, 4, 4)
        first, second = x.chunk(2, 1)
        x = torch.cat([functional.hardsigmoid(second), functional.gelu(first)], 1).roll(1, 3)
        mean = x.mean(1, keepdim=True)
        x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-3)
        x = self.scale[:, None, None] * x + self.shift[:, None, None]
        x = functional.gelu(self.across_tokens(x.flatten(2)), approximate="tanh")
        x = functional.leaky_relu(self.norm(self.along_tokens(x)), 0.1).transpose(1, 2)
        pooled = self.pool(self.query.repeat(x.shape[0], 1, 1), x, x.tanh())[0]
        x = torch.cat([pooled.flatten(1), x[:, ::2].sum(1).clamp(-2, 3)], 1)
        return self.head(x @ self.project)


class Around(nn.Module):
    """A convolution and a classifier, with any function of the module and the features between."""

    def __init__(self, function, **members):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, images):
        return self.head(self.function(self, self.conv(images)).mean((2, 3)))


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).logits


def well_conditioned(net):
    """Without this, rounding alone takes much of the tolerance."""
    head = [m for m in net.modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1]
    nn.init.normal_(head.weight, std=0.02)  # With few classes, an EfficientNet's starts far larger.
    for path, layer in net.named_modules():
        if path.endswith("f.c.1"):  # A RegNet's branches at full scale make the gradients grow.
            nn.init.constant_(layer.weight, 0.1)
        # Rounding decides a ReLU whose input is nearly 0. With this shift, far fewer are.
        precedes_relu = "denselayer" in path or path.endswith(("f.a.1", "f.b.1"))
        if precedes_relu and isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.bias, 2)
    return net


def from_torchvision(name):
    from torchvision import models

    if name == "vit":
        net = models.VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=CLASSES)
        nn.init.normal_(net.heads.head.weight, std=0.1)  # At 0, nothing else has a gradient.
        return net
    if name == "convnext":
        stages = [(16, 32, 2), (32, None, 1)]
        blocks = [models.convnext.CNBlockConfig(*stage) for stage in stages]
        return models.ConvNeXt(blocks, layer_scale=0.5, num_classes=CLASSES)
    if name == "densenet":
        return models.DenseNet(8, (2, 3), 16, num_classes=CLASSES)
    options = {"stochastic_depth_prob": 0} if name.startswith("efficientnet") else {}
    if name.startswith("mobilenet"):
        options["norm_layer"] = nn.BatchNorm2d  # trainerd phases in a momentum below 0.1.
    return well_conditioned(models.get_model(name, num_classes=CLASSES, **options))


def from_timm(name):
    import timm

    small_vit = {"depth": 2, "embed_dim": 48, "num_heads": 3, "dynamic_img_size": True}
    options = {
        "vit_tiny_patch16_224": small_vit | {"dynamic_img_size": False, "img_size": 64},
        "vit_small_patch14_reg4_dinov2": small_vit | {"init_values": 0.5, "patch_size": 16},
        "convnext_tiny": {"depths": (1, 1, 2, 1), "dims": (8, 16, 24, 32), "ls_init_value": 0.5},
        "densenet121": {"block_config": (2, 2, 2, 2)},
    }
    return well_conditioned(timm.create_model(name, num_classes=CLASSES, **options.get(name, {})))


def from_transformers(name):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(name, num_labels=CLASSES, patch_size=16, **sizes)
    if name == "vit":
        config.image_size = 64
    return Logits(transformers.AutoModelForImageClassification.from_config(config))


class Shuffled(nn.Module):
    """A random chain of ops that move, join, broadcast and reduce any axes. It takes 6x6."""

    def __init__(self, seed, length=10):
        super().__init__()
        self.seed, self.length = seed, length
        self.parts = nn.ModuleDict()
        self.tensors = nn.ParameterDict()
        self(torch.zeros(1, 3, 6, 6))  # The first call makes the parameters.

    def part(self, name, make):
        if name not in self.parts:
            self.parts[name] = make()
        return self.parts[name]

    def tensor(self, name, shape):
        if name not in self.tensors:
            self.tensors[name] = nn.Parameter(torch.randn(shape))
        return self.tensors[name]

    def forward(self, x):
        draw = random.Random(self.seed)
        for step in range(self.length):
            x = self.apply_random_op(x, draw, f"step{step}")
        x = x.flatten(1)
        return self.part("head", lambda: nn.Linear(x.shape[1], CLASSES))(x)

    def apply_random_op(self, x, draw, name):
        dims = [int(dim) for dim in x.shape[1:]]
        axes = list(range(1, x.ndim))
        axis = draw.choice(axes)
        length = dims[axis - 1]
        some_ones = [draw.choice([1, dim]) for dim in dims]
        match draw.randrange(13):
            case 0 | 1:
                return x.permute(0, *draw.sample(axes, len(axes)))
            case 2 | 3:
                rest, sizes = math.prod(dims), []
                for _ in range(draw.randrange(4)):
                    sizes.append(draw.choice([d for d in range(1, 10) if rest % d == 0]))
                    rest //= sizes[-1]
                return x.reshape(-1, *sizes, rest)
            case 4:
                kept = slice(draw.randrange((length + 1) // 2), None, draw.choice([1, 2]))
                return x[(slice(None),) * axis + (kept,)]
            case 5:
                shape = [2 if a == axis else some_ones[a - 1] for a in axes]
                sizes = [2 if a == axis else dims[a - 1] for a in axes]
                return torch.cat([self.tensor(name, shape).expand(x.shape[0], *sizes), x], axis)
            case 6:
                return x * self.tensor(name, some_ones)
            case 7:
                return x - x.mean(draw.sample(axes, draw.randint(1, len(axes))), True).sigmoid()
            case 8:
                return self.part(name, lambda: nn.Linear(dims[-1], 6))(x)
            case 9 if x.ndim == 4:
                return self.part(name, lambda: nn.Conv2d(dims[0], 4, 3, padding=1))(x)
            case 10:
                return x + x.transpose(axis, -1).reshape(-1, *dims)
            case 11 if math.prod(dims) < 200 and x.ndim < 5:
                return x.unsqueeze(axis) * self.tensor(name, [2] + [1] * (x.ndim - axis))
            case 12 if x.ndim > 2:
                return functional.scaled_dot_product_attention(x, x.sigmoid(), x)
        return functional.silu(x)
