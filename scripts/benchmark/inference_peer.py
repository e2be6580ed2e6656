"""Runs a model's forward pass in PyTorch, and prints a line after each timed batch."""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor

from benchmark import networks
from benchmark.cases import INFERENCE_CASES, INFERENCE_PEER_MODES, WARMUP_STEPS


def prepared(net: nn.Module, mode: str, images: Tensor) -> Callable[[Tensor], Tensor]:
    """The last two modes fold the batch norms, and pack the weights once."""
    if mode == "frozen":
        traced = torch.jit.trace(net, images, check_trace=False)  # type: ignore[no-untyped-call]
        return torch.jit.optimize_for_inference(traced)
    if mode == "compile":
        inductor.freezing = True
        return torch.compile(net)
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=INFERENCE_CASES)
    parser.add_argument("mode", choices=INFERENCE_PEER_MODES)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    case = INFERENCE_CASES[args.model]

    torch.set_num_threads(args.threads)
    layout = torch.contiguous_format if args.mode == "nchw" else torch.channels_last
    net = networks.build(case.model, case.channels, case.side, case.classes).eval()
    net.to(memory_format=layout)  # type: ignore[call-overload]
    images = torch.rand(case.batch_size, case.channels, case.side, case.side) * 2 - 1
    images = images.contiguous(memory_format=layout)
    with torch.no_grad():
        forward = prepared(net, args.mode, images)
        for step in range(1 - WARMUP_STEPS, case.steps + 1):
            logits = forward(images)
            if step >= 0:
                print(f"{step}\t{logits[0, 0].item():.3f}", flush=True)


if __name__ == "__main__":
    main()
