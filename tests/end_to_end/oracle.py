"""What PyTorch computes from the same weights and data."""

import json

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from benchmark import networks
from idx_data import CLASSES, read_split

# Of the length of each tensor's update. Rounding flips a few ReLUs and maxima in a deep network,
# which costs PyTorch's own fp32 up to 0.7%.
TOLERANCE = 0.015
# For each value of a tensor whose true gradient is zero, such as a bias before a batch norm.
ROUNDING = 1e-6


def twin(model, channels, side):
    """The benchmark's network, where it differs from trainerd's made the same."""
    torch.manual_seed(0)
    if model == "inception4":
        import timm  # It takes seconds.

        return timm.create_model("inception_v4", in_chans=channels, num_classes=CLASSES)
    net = networks.build(model, channels, side, CLASSES)
    if model == "inception3":
        use_tensorflow_pools(net)
    return net


def use_tensorflow_pools(net):
    """torchvision counts the padding in its averages, and has no max pool in the last block."""
    for name, block in net.named_children():
        if not hasattr(block, "branch_pool"):
            continue
        is_last = name == "Mixed_7c"
        pool = nn.MaxPool2d(3, 1, 1) if is_last else nn.AvgPool2d(3, 1, 1, count_include_pad=False)
        pooled = []
        block.register_forward_pre_hook(lambda _, x, to=pooled, pool=pool: to.append(pool(*x)))
        block.branch_pool.register_forward_pre_hook(lambda *_, source=pooled: source.pop())


def without_dropout(net):
    for layer in net.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    return net


def tensors(net):
    state = net.state_dict().items()
    return {name: t.clone() for name, t in state if not name.endswith("num_batches_tracked")}


def update_errors(before, ours, theirs):
    """For each tensor, the error of its whole update as a share of that update."""
    assert ours.keys() == theirs.keys()

    def error(name):
        floor = ROUNDING * theirs[name].numel() ** 0.5 / TOLERANCE
        return (ours[name] - theirs[name]).norm() / max((theirs[name] - before[name]).norm(), floor)

    return {name: error(name).item() for name in theirs}


def metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def inputs(weights_path, folder, split):
    """A split as the weights' own metadata says to prepare it."""
    about = metadata(weights_path)
    scaling, (_, *size) = json.loads(about["input_scaling"]), json.loads(about["input_shape"])
    pixels, labels = map(torch.from_numpy, read_split(folder, split))
    images = pixels.permute(0, 3, 1, 2).contiguous().double()
    images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
    return images * scaling["scale"] + scaling["offset"], labels.long()


def evaluate(weights_path, folder):
    """The fields of an "eval" record, from nothing but the weights and the data."""
    images, labels = inputs(weights_path, folder, "t10k")
    net = twin(metadata(weights_path)["model"], *images.shape[1:3])
    net.load_state_dict(load_file(weights_path))
    with torch.no_grad():
        logits = torch.cat([net.eval()(batch.float()) for batch in images.split(500)])
    hits = logits.topk(5).indices == labels[:, None]
    return {
        "top1": hits[:, 0].sum().item() / len(labels),
        "top5": hits.sum().item() / len(labels),
        "loss": nn.functional.cross_entropy(logits, labels).item(),
        "examples": len(labels),
    }
