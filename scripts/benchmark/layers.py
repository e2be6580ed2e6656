"""Counts the weights and the arithmetic of each layer of a model."""

import functools
from dataclasses import dataclass

from benchmark.cases import CASES


@dataclass(frozen=True)
class Layer:
    weights: int
    flops: int
    row: int  # For a dense layer, this counts one sample's inputs and outputs.


@functools.cache
def layers_of(model: str) -> list[Layer]:
    # PyTorch is imported this late because a child's peak memory starts at its parent's.
    import torch
    from torch import Tensor, nn

    from benchmark import networks

    layers = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        weights = sum(parameter.numel() for parameter in layer.parameters())
        row = inputs[0].numel() + output.numel() if isinstance(layer, nn.Linear) else 0
        multiplies = isinstance(layer, nn.Conv2d | nn.Linear)
        layers.append(Layer(weights, multiplies * weights * output[0, 0].numel(), row))

    case = CASES[model]
    with torch.device("meta"):
        net = networks.build(model, case.channels, case.side, case.classes).eval()
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                layer.register_forward_hook(note)
        net(torch.empty(1, case.channels, case.side, case.side))
    return layers
