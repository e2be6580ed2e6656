"""Checks that trainerd computes the right things on a GPU. Nothing here is timed."""

import json
import random
import struct
from pathlib import Path

from benchmark.gpu_context import Context
from benchmark.gpu_log import check_decoding, check_uses_nccl
from benchmark.gpu_report import Skipped
from benchmark.measure import RunFailed
from benchmark.weight_files import open_branches, worst_update

WEIGHTS = "model.safetensors"

# Each model has the side of its images. The transformer's gives attention several tiles of tokens.
FAMILIES = {
    "vit_tiny_patch16_224": 128,
    "convnext_atto": 64,
    "efficientnet_b0": 64,
    "mobilenetv3_small_100": 64,
    "seresnext50_32x4d": 64,
}
# Rounding flips a few ReLUs in a new network, which moves some updates by a few percent.
FAMILY_TOLERANCE = 0.1
# bf16 moves each gradient by up to 0.4%, whereas a gradient that was lost moves it by 100%.
WIRE_TOLERANCE = 0.05


def write_shapes(folder: Path, training: int = 640, validation: int = 100) -> Path:
    """Writes IDX files of ten noisy patterns, which a network can learn but not guess."""
    side = 12
    chance = random.Random(0)
    patterns = [[chance.randrange(128) for _ in range(side * side)] for _ in range(10)]
    for split, count in (("train", training), ("t10k", validation)):
        labels = [chance.randrange(10) for _ in range(count)]
        pixels = bytes(level + chance.randrange(128) for n in labels for level in patterns[n])
        header = struct.pack(">4I", 0x803, count, side, side)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels)
        header = struct.pack(">2I", 0x801, count)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(header + bytes(labels))
    return folder


def small_job(context: Context, model: str, data: Path) -> list[str]:
    model = "mlp" if context.is_rehearsal else model
    return [f"--model={model}", "--device=gpu", f"--data_dir={data}", "--batch_size=32"]


def kernels(context: Context) -> str:
    flags = ["--precision=fp16"] if context.is_rehearsal else []
    return "; ".join(context.run(context.trainerd, "--check_gpu", *flags).output.splitlines())


def learn(context: Context, data: Path, *flags: str) -> tuple[str, str]:
    """Returns the outcome and trainerd's log."""
    recipe = ["--optimizer=momentum", "--init_learning_rate=0.02", "--num_epochs=2"]
    folder, process = context.train(*small_job(context, "lenet", data), *recipe, *flags)
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    top1 = [record["top1"] for record in records if record["event"] == "eval"][-1]
    if top1 < 0.9:
        raise RunFailed(f"the model reached only {top1:.0%}")
    return f"the model reached {top1:.0%}", process.log


def learning(context: Context) -> str:
    return learn(context, write_shapes(context.new_folder()))[0]


def decoding(context: Context) -> str:
    shapes, jpegs = write_shapes(context.new_folder()), context.new_folder()
    pack = ["data", "pack", str(shapes), f"--output_dir={jpegs}", "--shorter_side=11"]
    context.run(context.trainerd, *pack)
    outcome, log = learn(context, jpegs, "--image_channels=3", "--decode=gpu")
    return f"{outcome}, and {check_decoding(log)}"


def weights_after(context: Context, *flags: str) -> Path:
    return context.train(*flags)[0] / WEIGHTS


def weights_through_nccl(context: Context, *flags: str) -> Path:
    folder, process = context.train(*flags, "--gpu_exchange=nccl")
    check_uses_nccl(process.output)
    return folder / WEIGHTS


def graphs_with_all_reduce(context: Context) -> str:
    """One rank's in-place all-reduce launches no kernel, so this tests only graphs and set-up."""
    job = small_job(context, "lenet", write_shapes(context.new_folder(), validation=10))
    job += ["--deterministic", "--num_batches=8", "--init_learning_rate=0.02"]
    plain = weights_after(context, *job, "--nocuda_graphs")
    if plain.read_bytes() != weights_through_nccl(context, *job).read_bytes():
        raise RunFailed("steps with NCCL and graphs give other weights than steps without")
    return "captured steps with a one-rank all-reduce give the bits of plain steps"


def graphs_with_nccl_kernels(context: Context) -> str:
    """In bf16 a rank sends each gradient to itself, so no update arrives unless NCCL copies it."""
    # An MLP avoids cuDNN, whose results may vary without --deterministic, which refuses bf16.
    job = small_job(context, "mlp", write_shapes(context.new_folder(), validation=10))
    job += ["--precision=fp32", "--optimizer=sgd", "--num_batches=4"]
    start = weights_after(context, *job, "--init_learning_rate=1e-9")
    job += ["--init_learning_rate=0.1"]
    plain = weights_after(context, *job, "--nocuda_graphs")
    job += ["--wire_precision=bf16", "--noexchange_factors"]
    uncaptured = weights_through_nccl(context, *job, "--nocuda_graphs")
    captured = weights_through_nccl(context, *job, "--cuda_graphs")

    error, name = worst_update(start, plain, captured)
    distance = f"the update of {name} is {error:.2%} away from that without NCCL"
    if error > WIRE_TOLERANCE:
        raise RunFailed(f"NCCL did not deliver the gradients: {distance}")
    if error == 0:
        raise RunFailed("no gradient was rounded to bf16, so none went through NCCL")
    if captured.read_bytes() != uncaptured.read_bytes():
        raise RunFailed("NCCL's send and receive give other weights in a CUDA graph than outside")
    return f"NCCL's send and receive give the same bits in a CUDA graph as outside, and {distance}"


def same_bits_on_two_cards(context: Context) -> str:
    if context.machine.cards < 2:
        raise Skipped("it needs two GPUs")
    job = small_job(context, "resnet20", write_shapes(context.new_folder(), validation=10))
    job += ["--deterministic", "--global_batch_size=64", "--num_batches=8"]
    one = weights_after(context, *job)
    if one.read_bytes() != weights_through_nccl(context, *job, "--num_gpus=2").read_bytes():
        raise RunFailed("two GPUs give other weights than one")
    return "two GPUs give the bits of one"


def family(context: Context, model: str) -> str | None:
    if context.is_rehearsal and model != next(iter(FAMILIES)):
        return None
    side = 16 if context.is_rehearsal else FAMILIES[model]
    job = [f"--model={model}", f"--image_size={side}", "--num_classes=10"]
    job += [f"--data_dir={write_shapes(context.new_folder(), 4, 1)}", "--batch_size=4"]
    job += ["--num_batches=1", "--optimizer=sgd", "--precision=fp32"]
    start = context.new_folder() / WEIGHTS
    open_branches(weights_after(context, *job, "--device=cpu", "--init_learning_rate=1e-9"), start)
    job += [f"--init_weights={start}", "--init_learning_rate=1"]
    expected = weights_after(context, *job, "--device=cpu")
    error, name = worst_update(start, expected, weights_after(context, *job, "--device=gpu"))
    text = f"a step's worst update, that of {name}, is {error:.2%} away from the CPU's"
    if error > FAMILY_TOLERANCE:
        raise RunFailed(text)
    return text
