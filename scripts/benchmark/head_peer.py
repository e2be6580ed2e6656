"""What a PyTorch user would write: frozen DINOv2 features, and a logistic regression on them."""

import argparse
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from torchvision import datasets, transforms
from transformers import AutoModel

from benchmark.machine import has_bf16


def features_of(net: torch.nn.Module, folder: Path, resize: int) -> tuple[torch.Tensor, list[int]]:
    prepare = transforms.Compose(
        [
            transforms.Resize(resize, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    images = datasets.ImageFolder(folder, prepare)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=has_bf16()):
        batches = [net(batch).pooler_output for batch, _ in torch.utils.data.DataLoader(images, 32)]
    return torch.cat(batches).float(), images.targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--resize", type=int, required=True, help="the side before the crop to 224")
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    net = AutoModel.from_pretrained(args.weights).eval()
    head = LogisticRegression(max_iter=2000).fit(
        *features_of(net, args.data / "train", args.resize)
    )
    print(head.score(*features_of(net, args.data / "val", args.resize)))


if __name__ == "__main__":
    main()
