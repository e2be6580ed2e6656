"""Runs a torchvision pipeline on one thread, and prints its speed like `trainerd data bench`."""

import sys
import time

import torch
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

BATCH_SIZE, BATCHES, SIDE = 64, 20, 224


def open_images(folder: str, interpolation: str, pipeline: str) -> datasets.ImageFolder:
    mode = transforms.InterpolationMode(interpolation)
    if pipeline == "Pillow":
        steps = [
            transforms.RandomResizedCrop(SIDE, interpolation=mode),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5, inplace=True),
        ]
        return datasets.ImageFolder(folder, transforms.Compose(steps))
    steps = [
        v2.RandomResizedCrop(SIDE, interpolation=mode, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5], [0.5], inplace=True),
    ]
    return datasets.ImageFolder(
        folder, v2.Compose(steps), loader=lambda path: io.decode_image(path, mode="RGB")
    )


def main() -> None:
    """It leaves out the DataLoader and its stacking of batches, which would only slow it."""
    torch.set_num_threads(1)
    images = open_images(*sys.argv[1:])
    for count in (BATCH_SIZE, BATCH_SIZE * BATCHES):
        start = time.perf_counter()
        for index in torch.randint(len(images), (count,)).tolist():
            images[index]
    print(f"total images/sec: {count / (time.perf_counter() - start):.2f}")


if __name__ == "__main__":
    main()
