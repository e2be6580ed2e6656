"""Trains with PyTorch on one GPU, channels-last and in half precision, and prints step lines."""

import argparse
from collections.abc import Callable

import torch
from torch import nn

from benchmark import networks
from benchmark.cases import (
    GPU_CASES,
    GPU_STEPS_PER_LINE,
    GPU_WARMUP_STEPS,
    LEARNING_RATE,
    MOMENTUM,
    WEIGHT_DECAY,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GPU_CASES)
    parser.add_argument("mode", choices=["eager", "compile"])
    args = parser.parse_args()
    case = GPU_CASES[args.model]

    torch.backends.cudnn.benchmark = True
    # These are the types that trainerd picks. In fp16, PyTorch is spared the loss scaling.
    major, _ = torch.cuda.get_device_capability()
    half = torch.bfloat16 if major >= 8 else torch.float16
    net = networks.build(case.model, case.channels, case.side, case.classes).cuda()
    net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    forward: Callable[[torch.Tensor], torch.Tensor] = net
    if args.mode == "compile":
        forward = torch.compile(net)

    learned = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(
        learned, LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True
    )
    images = torch.rand(case.batch_size, case.channels, case.side, case.side, device="cuda") * 2 - 1
    images = images.contiguous(memory_format=torch.channels_last)
    for step in range(1 - GPU_WARMUP_STEPS, case.steps + 1):
        labels = torch.randint(case.classes, (case.batch_size,), device="cuda")
        optimizer.zero_grad()
        with torch.autocast("cuda", half, enabled=major >= 7):
            loss = nn.functional.cross_entropy(forward(images), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        # The host waits for the GPU only to print a line, and runs ahead of it in between.
        if step >= 0 and step % GPU_STEPS_PER_LINE == 0:
            print(f"{step}\t{loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
