"""Runs one PyTorch process of a measurement, and prints a line after each timed step."""

import argparse
from collections.abc import Callable

import torch
from torch import nn

from benchmark import networks
from benchmark.cases import CASES, LEARNING_RATE, MOMENTUM, PEER_MODES, WARMUP_STEPS, WEIGHT_DECAY


def use_powersgd(ddp: nn.parallel.DistributedDataParallel, rank: int) -> None:
    # The import waits until here, so that it adds nothing to the other modes' memory.
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as hooks

    state = hooks.PowerSGDState(None, matrix_approximation_rank=rank, start_powerSGD_iter=2)
    ddp.register_comm_hook(state, hooks.powerSGD_hook)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("mode", choices=PEER_MODES)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--store", help="the file through which the two DDP ranks meet")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--num_warmup_batches", type=int, default=WARMUP_STEPS)
    parser.add_argument("--num_batches", type=int)
    parser.add_argument("--powersgd_rank", type=int, help="DDP uses its PowerSGD hook")
    args = parser.parse_args()
    case = CASES[args.model]

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    layout = torch.contiguous_format if args.mode.endswith("nchw") else torch.channels_last
    net = networks.build(case.model, case.channels, case.side, case.classes)
    net.to(memory_format=layout)  # type: ignore[call-overload]
    forward: Callable[[torch.Tensor], torch.Tensor] = net
    batch_size = case.batch_size
    if args.mode == "compile":
        forward = torch.compile(net)
    if args.mode.startswith("ddp"):
        torch.distributed.init_process_group(
            "gloo", f"file://{args.store}", rank=args.rank, world_size=2
        )
        # The ranks drew the same weights, so the broadcast would only waste time on a slow link.
        forward = ddp = nn.parallel.DistributedDataParallel(
            net,
            gradient_as_bucket_view=True,
            init_sync=False,
            # With several buckets, the hook's all-reduces get out of order on Gloo, which aborts.
            bucket_cap_mb=1024 if args.powersgd_rank else None,
        )
        if args.powersgd_rank:
            use_powersgd(ddp, args.powersgd_rank)
        batch_size //= 2

    learned = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(
        learned, LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True
    )
    torch.manual_seed(args.rank)
    images = torch.rand(batch_size, case.channels, case.side, case.side) * 2 - 1
    images = images.contiguous(memory_format=layout)
    for step in range(1 - args.num_warmup_batches, (args.num_batches or case.steps) + 1):
        # Fixed labels would be memorized, and the tiny gradients would be slow to multiply.
        labels = torch.randint(case.classes, (batch_size,))
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16"):
            loss = nn.functional.cross_entropy(forward(images), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        if step == 0:
            print("Done warm up", flush=True)
        if step > 0:
            print(f"{step}\t{loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
