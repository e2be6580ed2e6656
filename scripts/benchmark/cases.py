"""Lists the models that the benchmark measures, with their targets."""

from dataclasses import dataclass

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
        Case("lenet", 128, channels=3, side=28, classes=1001, steps=60, least_speed=1.5),
        Case("small_vgg", 128, channels=1, side=28, classes=10, steps=5, least_speed=2.0),
        Case("resnet50_v1.5", 8, channels=3, side=224, classes=1001, steps=5, least_speed=1.4),
        Case(
            "vgg16",
            4,
            channels=3,
            side=224,
            classes=1001,
            steps=5,
            least_speed=2.0,
            most_memory=0.8,
        ),
        Case("inception3", 8, channels=3, side=299, classes=1001, steps=5, least_speed=1.25),
    ]
}

# These families have to be as fast as PyTorch, in no more memory.
CASES |= {
    model: Case(model, batch_size, 3, 224, classes=1001, steps=5, least_speed=1.0, most_memory=1.0)
    for model, batch_size in [
        ("vit_small_patch16_224", 8),
        ("convnext_tiny", 8),
        ("efficientnet_b0", 16),
        ("mobilenetv3_small_100", 32),
    ]
}

PEER_MODES = ["nchw", "channels-last", "compile", "ddp-nchw", "ddp-channels-last"]
BF16_MODELS = ["resnet50_v1.5", "vgg16"]

GPU_WARMUP_STEPS = 10
GPU_STEPS_PER_LINE = 10
GPU_CASES = {
    case.model: case
    for case in [
        Case("resnet50_v1.5", 256, channels=3, side=224, classes=1001, steps=100, least_speed=1.3),
        Case("vgg16", 128, channels=3, side=224, classes=1001, steps=100, least_speed=1.3),
        Case("inception3", 128, channels=3, side=299, classes=1001, steps=100, least_speed=1.3),
        *(
            Case(model, 128, channels=3, side=224, classes=1001, steps=100, least_speed=1.0)
            for model in ("vit_small_patch16_224", "convnext_tiny", "efficientnet_b0")
        ),
    ]
}
