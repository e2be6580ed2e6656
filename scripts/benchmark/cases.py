"""Lists the models that the benchmark measures, with their targets."""

from dataclasses import dataclass, replace

LEARNING_RATE = 0.005
MOMENTUM = 0.9
WEIGHT_DECAY = 4e-5
WARMUP_STEPS = 2


@dataclass(frozen=True)
class Case:
    model: str
    batch_size: int
    channels: int
    side: int
    classes: int
    steps: int
    least_speed: float  # The targets are ratios to PyTorch's figures.
    most_memory: float = 0.6


CASES = {
    case.model: case
    for case in [
        Case("lenet", 128, channels=3, side=28, classes=1001, steps=60, least_speed=2.3),
        Case("small_vgg", 128, channels=1, side=28, classes=10, steps=5, least_speed=2.0),
        *(
            Case(model, batch_size, 3, side, classes=1001, steps=5, least_speed=least_speed)
            for model, batch_size, side, least_speed in [
                ("resnet50_v1.5", 8, 224, 1.7),
                ("vgg16", 4, 224, 3.3),
                ("inception3", 8, 299, 1.9),
                ("mobilenet", 16, 224, 2.5),
                ("efficientnet_b0", 16, 224, 2.5),
                ("mobilenetv3_small_100", 32, 224, 2.5),
                ("convnext_tiny", 8, 224, 1.6),
                ("vit_small_patch16_224", 8, 224, 1.4),
            ]
        ),
    ]
}

BF16_CASES = [
    replace(CASES[model], least_speed=least_speed, most_memory=0.6 if model == "vgg16" else 0.5)
    for model, least_speed in {
        "lenet": 1.4,
        "resnet50_v1.5": 1.35,
        "vgg16": 2.3,
        "inception3": 1.35,
        "mobilenet": 2.5,
        "efficientnet_b0": 2.5,
        "mobilenetv3_small_100": 2.5,
        "convnext_tiny": 1.6,
        "vit_small_patch16_224": 1.4,
    }.items()
]

AVX2_CASES = [
    replace(CASES[model], least_speed=1.3) for model in ("resnet50_v1.5", "vit_small_patch16_224")
]
# trainerd and oneDNN follow the first of these, PyTorch's kernels the second, and MKL the third.
ONLY_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

# `trainerd predict` takes images of this size 16 at a time.
INFERENCE_CASES = {
    model: replace(CASES[model], batch_size=16, steps=5, least_speed=1.4)
    for model in ("resnet50_v1.5", "vit_small_patch16_224")
}
INFERENCE_PEER_MODES = ["nchw", "channels-last", "frozen", "compile"]

PEER_MODES = ["nchw", "channels-last", "compile", "ddp-nchw", "ddp-channels-last"]

GPU_CASES = {
    case.model: case
    for case in [
        Case("resnet50_v1.5", 256, channels=3, side=224, classes=1001, steps=100, least_speed=1.3),
        Case("vgg16", 128, channels=3, side=224, classes=1001, steps=100, least_speed=1.3),
        Case("inception3", 128, channels=3, side=299, classes=1001, steps=100, least_speed=1.3),
        *(
            Case(model, 128, channels=3, side=224, classes=1001, steps=100, least_speed=1.0)
            for model in (
                "vit_base_patch16_224",
                "vit_small_patch16_224",
                "convnext_tiny",
                "efficientnet_b0",
            )
        ),
    ]
}
RESNET = "resnet50_v1.5"

# After the first two, these are torch.compile's own names for its modes.
GPU_PEER_MODES = ["eager", "compile", "reduce-overhead", "max-autotune"]


@dataclass(frozen=True)
class GpuJob:
    """This is the work that trainerd and PyTorch both do in a race."""

    case: Case
    warmup_steps: int = 10
    steps_per_line: int = 10

    @property
    def last_step(self) -> int:
        return self.warmup_steps + self.case.steps


def gpu_job(model: str, reads_photos: bool, is_rehearsal: bool) -> GpuJob:
    case = GPU_CASES[model]
    if is_rehearsal:
        side = 75 if model == "inception3" else 32  # Inception takes no smaller images.
        tiny = replace(case, batch_size=2, side=side, classes=4, steps=2)
        # JPEGs need a GPU that really computes, and an emulated one is too slow for a large model.
        return GpuJob(replace(tiny, model="lenet") if reads_photos else tiny, 1, 1)
    if reads_photos:
        # The warm-up uses up the batches that a loader has prefetched while the model was set up.
        return GpuJob(replace(case, steps=200), warmup_steps=100)
    return GpuJob(case)
