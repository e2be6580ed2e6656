"""Builds most of the zoo in PyTorch, with the tensor names of model.safetensors."""

from collections import OrderedDict
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock


class ClassicDropout(nn.Dropout):
    """This dropout only masks in training, and scales at inference."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input * (1 - self.p)
        return input * torch.empty_like(input).bernoulli_(1 - self.p)


def chain(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def mlp(channels: int, side: int, classes: int) -> nn.Module:
    return chain(
        flatten=nn.Flatten(),
        fc1=nn.Linear(channels * side * side, 500),
        relu=nn.ReLU(inplace=True),
        dropout=nn.Dropout(0.1),
        fc2=nn.Linear(500, classes),
    )


def lenet(channels: int, side: int, classes: int) -> nn.Module:
    return chain(
        conv1=nn.Conv2d(channels, 32, 5, padding=2),
        relu1=nn.ReLU(inplace=True),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(32, 64, 5, padding=2),
        relu2=nn.ReLU(inplace=True),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(64 * (side // 4) ** 2, 512),
        relu3=nn.ReLU(inplace=True),
        fc2=nn.Linear(512, classes),
    )


def small_vgg(channels: int, side: int, classes: int) -> nn.Module:
    layers: dict[str, nn.Module] = {}
    number = 0
    for filters, units, rate in [(64, 2, 0.3), (128, 2, 0.4), (256, 3, 0.4), (512, 3, 0.4)]:
        for unit in range(1, units + 1):
            number += 1
            layers[f"conv{number}"] = nn.Conv2d(channels, filters, 3, padding=1)
            layers[f"bn{number}"] = nn.BatchNorm2d(filters)
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
            if unit < units:
                layers[f"dropout{number}"] = ClassicDropout(rate)
            channels = filters
        layers[f"pool{number}"] = nn.MaxPool2d(2, ceil_mode=True)
    return chain(
        **layers,
        pool=nn.MaxPool2d(2, ceil_mode=True),
        flatten=nn.Flatten(),
        dropout=ClassicDropout(0.5),
        fc1=nn.Linear(512 * ((side + 31) // 32) ** 2, 512),
        dropout11=ClassicDropout(0.5),
        bn11=nn.BatchNorm1d(512),
        relu11=nn.ReLU(inplace=True),
        fc2=nn.Linear(512, classes),
    )


def vgg(name: str, channels: int, side: int, classes: int) -> nn.Module:
    net = torchvision.models.get_model(name, num_classes=classes, init_weights=False)
    net.features[0] = nn.Conv2d(channels, 64, 3, padding=1)
    net.avgpool = nn.Identity()
    net.classifier[0] = nn.Linear(512 * (side // 32) ** 2, 4096)
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    model: nn.Module = net
    return model


def resnet20(channels: int, side: int, classes: int) -> nn.Module:
    def block(inputs: int, width: int) -> nn.Module:
        halves = inputs != width
        shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width))
        unit: nn.Module = BasicBlock(inputs, width, 1 + halves, shortcut if halves else None)
        return unit

    def stage(inputs: int, width: int) -> nn.Module:
        return nn.Sequential(block(inputs, width), block(width, width), block(width, width))

    return chain(
        conv1=nn.Conv2d(channels, 16, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(16),
        relu=nn.ReLU(inplace=True),
        layer1=stage(16, 16),
        layer2=stage(16, 32),
        layer3=stage(32, 64),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(64, classes),
    )


def mobilenet(channels: int, side: int, classes: int) -> nn.Module:
    net = torchvision.models.mobilenet_v2(num_classes=classes)
    net.features[0][0] = nn.Conv2d(channels, 32, 3, stride=2, padding=1, bias=False)
    model: nn.Module = net
    return model


def resnet(name: str, channels: int, classes: int) -> nn.Module:
    net = torchvision.models.get_model(name.removesuffix("_v1.5"), num_classes=classes)
    net.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    if name in ("resnet50", "resnet101", "resnet152"):
        for stage in (net.layer2, net.layer3, net.layer4):
            stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    model: nn.Module = net
    return model


def inception3(channels: int, classes: int) -> nn.Module:
    """It has torchvision's pools, which differ from ours at the edges and in the last block."""
    net = torchvision.models.inception_v3(num_classes=classes, aux_logits=False, init_weights=False)
    net.Conv2d_1a_3x3.conv = nn.Conv2d(channels, 32, 3, stride=2, bias=False)
    net.dropout = nn.Identity()
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.requires_grad_(False)
    model: nn.Module = net
    return model


def build(name: str, channels: int, side: int, classes: int) -> nn.Module:
    if name.startswith("resnet") and name != "resnet20":
        return resnet(name, channels, classes)
    if name.startswith("vgg"):
        return vgg(name, channels, side, classes)
    if name == "inception3":
        return inception3(channels, classes)
    builders = {
        "mlp": mlp,
        "lenet": lenet,
        "small_vgg": small_vgg,
        "mobilenet": mobilenet,
        "resnet20": resnet20,
    }
    if name in builders:
        return builders[name](channels, side, classes)
    # The import waits until here, so that it adds nothing to the other models' time and memory.
    import timm

    # A transformer's position embedding depends on the size of its input.
    size: dict[str, Any] = {"img_size": side} if name.startswith("vit_") else {}
    model: nn.Module = timm.create_model(name, in_chans=channels, num_classes=classes, **size)
    return model
