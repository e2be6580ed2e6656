"""Published checkpoints, against the libraries that published them."""

import pytest
import timm
import torch
from PIL import Image

from jobs import predictions
from libraries import as_files, fetched, logits, outputs_of, relative_error

VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
EFFICIENTNET = "timm/efficientnet_b0.ra_in1k"
MOBILENET = "timm/mobilenetv3_small_100.lamb_in1k"
DINOV2 = "facebook/dinov2-small"
CHECKPOINTS = [
    MOBILENET,
    EFFICIENTNET,
    VIT,
    "timm/convnext_tiny.in12k_ft_in1k",
    DINOV2,
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
]


def each_checkpoint(*short):
    cases = [pytest.param(n, marks=[] if n in short else pytest.mark.long) for n in CHECKPOINTS]
    return pytest.mark.parametrize("name", cases)


class Original:
    """A checkpoint in its own library."""

    def __init__(self, name):
        folder, self.env = fetched(name)
        if name.startswith("timm/"):
            self.net = timm.create_model(f"local-dir:{folder}", pretrained=True)
            config = timm.data.resolve_model_data_config(self.net)
            self.transform = timm.data.create_transform(**config)
            scaling = config["mean"], config["std"]
        else:
            import transformers  # It takes seconds.

            kind = "AutoModel" if name == DINOV2 else "AutoModelForImageClassification"
            self.net = getattr(transformers, kind).from_pretrained(folder)
            processor = transformers.AutoImageProcessor.from_pretrained(folder)
            self.transform = lambda image: processor(image, return_tensors="pt").pixel_values[0]
            scaling = processor.image_mean, processor.image_std
        self.mean, self.std = (torch.tensor(numbers)[:, None, None] for numbers in scaling)

    def inputs(self, paths):
        return torch.stack([self.transform(Image.open(path).convert("RGB")) for path in paths])


@pytest.fixture(scope="module")
def photographs(public):
    paths = sorted(public.glob("imagenet-sample/*/*"))
    assert len(paths) == 200
    return paths


@each_checkpoint(MOBILENET)
def test_jpeg_files_get_the_librarys_top_class(photographs, name):
    original = Original(name)
    ours = logits(f"hf:{name}", photographs, env=original.env)
    batches = original.inputs(photographs).split(10)
    theirs = torch.cat([outputs_of(original.net, batch) for batch in batches])
    # DINOv2 has no classes, so its largest feature takes the place of the top class.
    same = (ours.argmax(1) == theirs.argmax(1)).sum().item()
    print(f"{name}: {same} of 200, and outputs within {relative_error(ours, theirs):.1e}")
    assert same >= 0.98 * 200
    # By default transformers resizes with torchvision, whose pixels are not quite Pillow's.
    assert relative_error(ours, theirs) < (1e-3 if name.startswith("timm/") else 0.02)


@each_checkpoint(MOBILENET, DINOV2)
def test_the_same_pixels_get_the_librarys_logits(photographs, tmp_path, name):
    original = Original(name)
    inputs = original.inputs(photographs[::50])
    pixels = ((inputs * original.std + original.mean) * 255).round().byte()
    paths = as_files(pixels, tmp_path)
    ours = logits(f"hf:{name}", paths, "--eval_crop_fraction=1", env=original.env)
    error = relative_error(ours, outputs_of(original.net, inputs))
    print(f"{name}: {error:.1e}")
    assert error < 1e-3


@pytest.mark.long
def test_the_classes_have_the_names_of_the_config(photographs):
    _, env = fetched("microsoft/resnet-50")
    (top,) = predictions("hf:microsoft/resnet-50", photographs[0], env=env).values()
    assert top[0]["class"] == "tench, Tinca tinca"
