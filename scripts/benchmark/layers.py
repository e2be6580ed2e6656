"""Counts the weights and the arithmetic of each layer of a model."""

import functools
from dataclasses import dataclass

from benchmark.cases import CASES


@dataclass(frozen=True)
class Layer:
    name: str
    weights: int  # This counts the weight tensor, whose first dimension is `filters`.
    filters: int
    others: int  # This counts the bias and the running statistics, which always travel whole.
    flops: int
    row: int  # For a dense layer, this counts one sample's inputs and outputs.


@functools.cache
def layers_of(model: str) -> list[Layer]:
    # PyTorch is imported this late because a child's peak memory starts at its parent's.
    import torch
    from torch import Tensor, nn

    from benchmark import networks

    layers = []

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        tensors = {key: one for key, one in layer.state_dict().items() if one.is_floating_point()}
        weight = tensors.pop("weight")
        others = sum(one.numel() for one in tensors.values())
        row = inputs[0].numel() + output.numel() if isinstance(layer, nn.Linear) else 0
        flops = isinstance(layer, nn.Conv2d | nn.Linear) * weight.numel() * output[0, 0].numel()
        layers.append(Layer(name, weight.numel(), len(weight), others, flops, row))

    case = CASES[model]
    with torch.device("meta"):
        net = networks.build(model, case.channels, case.side, case.classes).eval()
        for name, layer in net.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                layer.register_forward_hook(functools.partial(note, name))
        net(torch.empty(1, case.channels, case.side, case.side))
    return layers
