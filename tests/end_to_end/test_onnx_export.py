"""The ONNX export of the newer families and of arbitrary graphs, in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import oracle
from image_data import as_folders, make_splits, write
from jobs import predictions, train, trainerd
from random_models import RandomModelFile
from timm_steps import as_if_trained, timm_network


def exported(folder, *words):
    trainerd("export", *words, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ("vit_tiny_patch16_224", 48),
        ("convnext_atto", 64),
        ("efficientnet_b0", 33),
        ("mobilenetv3_small_100", 33),
        ("resnet18d", 35),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("vit_tiny_patch16_224", 224),
                ("deit3_small_patch16_224", 32),
                ("vit_small_patch14_dinov2", 42),
                ("vit_small_patch14_reg4_dinov2", 42),
                ("convnext_tiny", 64),
                ("tf_efficientnet_b0", 34),
                ("efficientnetv2_s", 33),
                ("seresnet18", 33),
                ("resnext50_32x4d", 33),
                ("densenet121", 33),
            ]
        ),
    ],
)
def test_an_exported_family_gives_timms_logits(tmp_path, model, side):
    torch.manual_seed(0)
    net = as_if_trained(timm_network(model))
    pixels = np.random.default_rng(0).integers(0, 256, (16, side, side, 3), np.uint8)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([images], net)
        theirs = net.eval()(images[:3]).numpy()
    save_file(oracle.tensors(net), path := tmp_path / "weights.safetensors")
    flags = [f"--model={model}", f"--image_size={side}", "--input_mean=0.5", "--input_std=0.5"]
    session = exported(tmp_path, *flags, path)

    spread = np.linalg.norm(theirs[0] - theirs[1])
    assert spread > 0.05, "the images make a difference"
    for count in (1, 3):
        (ours,) = session.run(["logits"], {"images": pixels[:count]})
        assert np.linalg.norm(ours - theirs[:count]) < 1e-3 * spread
    assert json.loads(session.get_modelmeta().custom_metadata_map["input_shape"])[1] == side


@pytest.fixture(scope="module")
def small_images(tmp_path_factory):
    return as_folders(tmp_path_factory.mktemp("data"), make_splits(8, 4, side=6, format="PNG"))


@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 300), marks=pytest.mark.long)], ids=str
)
def test_random_graphs_give_the_scores_of_predict(small_images, tmp_path, seeds):
    for seed in seeds:
        text = RandomModelFile(seed).text
        job = {"model": write(tmp_path / "net.pbtxt", text), "data_dir": small_images}
        job |= {"optimizer": "sgd", "init_learning_rate": 1e-3, "num_batches": 1, "batch_size": 8}
        train(job | {"train_dir": (run := tmp_path / str(seed))})
        answers = predictions(run, small_images / "val", top=4)
        pixels = np.stack([np.array(Image.open(path)) for path in answers])
        (scores,) = exported(tmp_path, run).run(["scores"], {"images": pixels})
        for theirs, top in zip(scores, answers.values(), strict=True):
            ours = {row["label"]: row["score"] for row in top}
            assert ours == pytest.approx(dict(enumerate(theirs)), rel=1e-3, abs=1e-6), text
