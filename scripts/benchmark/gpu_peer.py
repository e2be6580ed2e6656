"""Trains with PyTorch on one GPU, channels-last and in half precision, and prints step lines."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, io
from torchvision.transforms import v2

from benchmark import networks
from benchmark.cases import (
    GPU_CASES,
    GPU_PEER_MODES,
    LEARNING_RATE,
    MOMENTUM,
    WEIGHT_DECAY,
    GpuJob,
    gpu_job,
)

Batches = Iterator[tuple[Tensor, Tensor]]
Loss = Callable[[Tensor, Tensor], Tensor]


def compute_type(device: str) -> torch.dtype:
    """These are the types that trainerd picks. In fp16, PyTorch is spared the loss scaling."""
    major = torch.cuda.get_device_capability()[0] if device == "cuda" else 8
    return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32


def synthetic_batches(job: GpuJob, device: str) -> Batches:
    case = job.case
    images = torch.rand(case.batch_size, case.channels, case.side, case.side, device=device) * 2 - 1
    images = images.to(compute_type(device), memory_format=torch.channels_last)
    for _ in range(job.last_step):
        yield images, torch.randint(case.classes, (case.batch_size,), device=device)


def photo_batches(job: GpuJob, device: str, folder: str) -> Batches:
    """The pixels stay bytes until they are on the GPU, which spares the workers and the bus."""
    case = job.case
    augment = v2.Compose([v2.RandomResizedCrop(case.side), v2.RandomHorizontalFlip()])
    photos = datasets.ImageFolder(folder, augment, loader=partial(io.decode_image, mode="RGB"))
    # Each worker prefetches two batches, and the warm-up must use up all of them.
    workers = min(len(os.sched_getaffinity(0)), max(job.warmup_steps // 2, 1))
    loader = DataLoader(
        photos,
        case.batch_size,
        sampler=RandomSampler(photos, num_samples=job.last_step * case.batch_size),
        num_workers=workers,
        pin_memory=device == "cuda",
    )
    streams = torch.get_device_module(device)
    uploads = streams.Stream()  # A stream of their own lets uploads overlap the previous step.
    for batch in loader:
        with streams.stream(uploads):
            pixels, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        streams.current_stream().wait_stream(uploads)
        if device == "cuda":
            for tensor in (pixels, labels):
                tensor.record_stream(streams.current_stream())
        images = pixels.to(compute_type(device), memory_format=torch.channels_last)
        yield images.sub_(127.5).div_(127.5), labels


def waiting_backend(name: str) -> Callable[[torch.fx.GraphModule, list[Tensor]], Any]:
    """It compiles, and then waits until stdin closes, so that kernels are tuned on an idle GPU."""

    def compile_and_wait(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
        function = torch._dynamo.lookup_backend(name)(graph, inputs)
        sys.stdin.read()
        return function

    return compile_and_wait


def compiled(loss: Loss, mode: str, backend: str, waits: bool) -> Loss:
    if mode == "eager":
        return loss
    if mode == "compile":
        return torch.compile(loss, backend=waiting_backend(backend) if waits else backend)
    return torch.compile(loss, backend=backend, mode=mode)


def train(job: GpuJob, batches: Batches, device: str, compile_loss: Callable[[Loss], Loss]) -> None:
    case, dtype = job.case, compute_type(device)
    net = networks.build(case.model, case.channels, case.side, case.classes)
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    loss_of = compile_loss(lambda images, labels: nn.functional.cross_entropy(net(images), labels))
    learned = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(
        learned, LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True
    )
    for step, (images, labels) in enumerate(batches, start=1):
        optimizer.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = loss_of(images, labels)
        torch.autograd.backward(loss)
        optimizer.step()
        # The host waits for the GPU only to print a line, and runs ahead of it in between.
        if step % job.steps_per_line == 0:
            print(f"{step}\t{loss.item():.3f}", flush=True)


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GPU_CASES)
    parser.add_argument("mode", choices=GPU_PEER_MODES)
    parser.add_argument("--photos", help="train on these class folders, not on synthetic data")
    parser.add_argument("--rehearse", action="store_true", help="be tiny, and accept a CPU")
    parser.add_argument("--wait_after_compiling", action="store_true", help="until stdin closes")
    args = parser.parse_args(words)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not args.rehearse:
        sys.exit(f"skipped: PyTorch {torch.__version__} of python3 cannot use a GPU")
    print(f"PyTorch {torch.__version__} on {device} in {compute_type(device)}", flush=True)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)  # A rehearsal's tiny batches diverge from some starting weights.
    job = gpu_job(args.model, args.photos is not None, args.rehearse)
    if args.photos:
        batches = photo_batches(job, device, args.photos)
    else:
        batches = synthetic_batches(job, device)
    # Inductor would take minutes to compile for a CPU, only for a figure that means nothing.
    backend = "inductor" if device == "cuda" else "eager"
    options = {"mode": args.mode, "backend": backend, "waits": args.wait_after_compiling}
    train(job, batches, device, partial(compiled, **options))


if __name__ == "__main__":
    main()
