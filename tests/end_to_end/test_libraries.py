"""The tensor names and the configs of timm, torchvision and transformers, with random weights."""

import json
import re
import shutil

import numpy
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import oracle
from image_data import as_folders, make_samples, make_splits, write
from jobs import ONE_HOST, metrics, predictions, refusal, refusal_of, train, trainerd, weights
from libraries import as_files, logits, outputs_of, relative_error
from mirror import mirror

TINY_VIT = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
SMALL_DINOV2 = {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14, "image_size": 98}
RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
long = pytest.mark.long


def randomized(net, side):
    """Fresh norms, biases and layer scales are all alike, and would hide a mix-up of two."""
    torch.manual_seed(0)
    with torch.no_grad():
        for tensor in net.parameters():
            if tensor.squeeze().dim() == 1 or tensor.dim() == 3:
                tensor += 0.2 * torch.randn_like(tensor)
            elif not tensor.any():
                tensor.normal_(0, 0.05)
        norms = [layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1
        if norms:
            net.train()(torch.rand(8, 3, side, side) * 2 - 1)
    return net.eval()


def check_same_outputs(net, source, side, folder, *flags):
    pixels = torch.randint(256, (2, 3, side, side), dtype=torch.uint8)
    plain = ["--input_mean=0.5", "--input_std=0.5", "--eval_crop_fraction=1"]
    ours = logits(source, as_files(pixels, folder), f"--image_size={side}", *plain, *flags)
    assert relative_error(ours, outputs_of(net, pixels / 127.5 - 1)) < 2e-4


def torchvision_net(name):
    if name == "vit_tiny":
        return torchvision.models.VisionTransformer(64, 16, 12, 3, 192, 768, num_classes=7)
    return torchvision.models.get_model(name, num_classes=7)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("vit_tiny", "vit_tiny_patch16_224"),
        pytest.param("efficientnet_b0", "efficientnet_b0", marks=long),
        ("mobilenet_v3_small", "mobilenetv3_small_100"),
        pytest.param("convnext_tiny", "convnext_tiny", marks=long),
        pytest.param("mobilenet_v3_large", "mobilenetv3_large_100", marks=long),
        *(
            pytest.param(f"efficientnet_b{n}", f"efficientnet_b{n}", marks=long)
            for n in (1, 2, 3, 4)
        ),
        pytest.param("efficientnet_v2_s", "efficientnetv2_s", marks=long),
        pytest.param("resnext50_32x4d", "resnext50_32x4d", marks=long),
        pytest.param("wide_resnet50_2", "wide_resnet50_2", marks=long),
    ],
)
def test_torchvisions_networks_give_its_logits(tmp_path, theirs, ours):
    net = randomized(torchvision_net(theirs), 64)
    torch.save(net.state_dict(), path := tmp_path / "net.pth")
    check_same_outputs(net, path, 64, tmp_path, f"--model={ours}")


@long
def test_torchvisions_published_densenets_have_older_names(tmp_path):
    net = randomized(torchvision.models.densenet121(), 64)
    state = {
        re.sub(r"(denselayer\d+\.(norm|conv))", r"\1.", name): tensor
        for name, tensor in oracle.tensors(net).items()
    }
    torch.save(state, path := tmp_path / "net.pth", _use_new_zipfile_serialization=False)
    check_same_outputs(net, path, 64, tmp_path, "--model=densenet121")


def transformers_net(kind, **config):
    network = getattr(transformers, kind)
    return network(network.config_class(**config))


@pytest.mark.parametrize(
    ("kind", "config", "side"),
    [
        # This epsilon is large enough to show in the logits.
        ("ViTForImageClassification", TINY_VIT | {"image_size": 48, "layer_norm_eps": 0.01}, 48),
        ("Dinov2WithRegistersModel", SMALL_DINOV2, 42),
        ("ResNetForImageClassification", RESNET18, 64),
        pytest.param("Dinov2Model", SMALL_DINOV2, 42, marks=long),
        pytest.param("ConvNextForImageClassification", {}, 64, marks=long),
    ],
)
def test_a_local_repository_of_transformers_gives_its_outputs(tmp_path, kind, config, side):
    net = randomized(transformers_net(kind, **config), side)
    net.save_pretrained(tmp_path / "net")
    check_same_outputs(net, tmp_path / "net", side, tmp_path)


def test_a_state_dict_of_transformers_needs_no_config(tmp_path):
    # Since version 5 these names differ from those that save_pretrained writes.
    net = randomized(transformers_net("ViTForImageClassification", **TINY_VIT, image_size=32), 32)
    torch.save(net.state_dict(), path := tmp_path / "net.pth")
    check_same_outputs(net, path, 32, tmp_path, "--model=vit_tiny_patch16_224")


@long
def test_metas_names_for_dinov2_with_registers(tmp_path):
    name = "vit_small_patch14_reg4_dinov2"
    net = randomized(timm.create_model(name, img_size=42), 42)
    state = net.state_dict() | {"mask_token": torch.ones(1, 384)}
    class_position = torch.randn(1, 1, 384)
    state["register_tokens"] = state.pop("reg_token")
    state["cls_token"] = state["cls_token"] - class_position
    state["pos_embed"] = torch.cat([class_position, state["pos_embed"]], 1)
    torch.save(state, path := tmp_path / "net.pth")
    check_same_outputs(net, path, 42, tmp_path, f"--model={name}")


def test_a_vit_of_timm_can_pool_by_averaging(tmp_path):
    args = {"global_pool": "avg", "img_size": 48}
    net = randomized(timm.create_model("vit_tiny_patch16_224", num_classes=3, **args), 48)
    config = {"label_names": ["x", "y", "z"]}
    timm.models._hub.save_for_hf(net, tmp_path / "net", config, args, safe_serialization=False)
    check_same_outputs(net, tmp_path / "net", 48, tmp_path)
    (top,) = predictions(tmp_path / "net/pytorch_model.bin", tmp_path / "0.png", top=3).values()
    assert [row["class"] for row in sorted(top, key=lambda row: row["label"])] == ["x", "y", "z"]


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    net = randomized(transformers_net("ResNetForImageClassification", **RESNET18), 32)
    net.save_pretrained(folder)
    return net, folder


@pytest.mark.parametrize(
    "processor",
    [
        {"image_processor_type": "ViTImageProcessor", "size": 48},
        {"image_processor_type": "ConvNextImageProcessor", "size": 48},
        {"image_processor_type": "DeiTImageProcessor", "size": 56, "crop_size": 48},
        {"image_processor_type": "CLIPImageProcessor", "size": 48, "crop_size": 48},
        {"image_processor_type": "ViTImageProcessor", "size": [48, 48], "rescale_factor": 0.005},
        {
            "image_processor_type": "BitImageProcessor",
            "size": {"shortest_edge": 59},
            "crop_size": {"height": 48, "width": 48},
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.3, 0.4, 0.5],
        },
    ],
    ids=["squash", "crop_pct", "squash_and_crop", "clip", "rescaled", "crop_size"],
)
def test_images_are_prepared_as_the_preprocessors_config_says(resnet, tmp_path, processor):
    net, folder = resnet
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (path,) = as_files(torch.randint(256, (1, 3, 70, 103), dtype=torch.uint8), tmp_path)
    prepare = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    theirs = outputs_of(net, prepare(Image.open(path), return_tensors="pt").pixel_values)
    assert relative_error(logits(folder, [path]), theirs) < 1e-3


def test_a_fine_tuned_model_remembers_what_its_config_said(photos, tmp_path):
    config = TINY_VIT | {"image_size": 48, "layer_norm_eps": 0.01}
    randomized(transformers_net("ViTModel", **config), 48).save_pretrained(tmp_path / "net")
    processor = {"size": 32, "resample": 3, "image_mean": [0.1] * 3, "image_std": [0.2] * 3}
    (tmp_path / "net/preprocessor_config.json").write_text(json.dumps(processor))
    assert "has no classifier" in refusal_of("predict", tmp_path / "net", photos / "val")

    flags = {"init_weights": tmp_path / "net", "model_args": "pos_antialias=false"}
    flags |= {"data_dir": photos, "batch_size": 4, "optimizer": "sgd", "init_learning_rate": 0.01}
    flags |= {"deterministic": True, "train_dir": (run := tmp_path / "run")}
    assert "--model_args=pos_antialias=true" in train(flags | {"num_batches": 1}).stderr
    train(flags | {"num_batches": 2})
    train(flags | {"num_batches": 2, "train_dir": tmp_path / "whole"})
    assert weights(run) == weights(tmp_path / "whole")
    assert "--model_args was" in refusal(flags | {"model_args": "norm_eps=0.5"})

    trainerd("export", run, exported := tmp_path / "out.safetensors")
    for path in (run / "model.safetensors", exported):
        about = oracle.metadata(path)
        assert about["format_version"] == "2"
        assert about["model_args"] == "norm_eps=0.01,pos_antialias=false,pos_grid=3"
        assert (about["interpolation"], about["eval_crop_mode"]) == ("bicubic", "squash")
        assert (about["input_shape"], about["input_mean"]) == ("[3,32,32]", "0.1,0.1,0.1")

    loss = metrics(run, "eval")[-1]["loss"]
    paths = sorted(photos.glob("val/*/*"))
    labels = [json.loads(about["class_names"]).index(path.parent.name) for path in paths]
    ours = torch.nn.functional.cross_entropy(logits(exported, paths), torch.tensor(labels))
    assert ours.item() == pytest.approx(loss, rel=1e-4)
    output = train({"eval": True, "init_weights": exported, "data_dir": photos}).stdout
    assert f"Accuracy @ 1 = {metrics(run, 'eval')[-1]['top1']:.4f}" in output


def test_a_backbone_is_exported_with_its_features_and_its_preprocessing(tmp_path):
    net = randomized(timm.create_model("mobilenetv3_small_100", num_classes=0), 32)
    net.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_mode": "squash", "crop_pct": 1}
    timm.models._hub.save_for_hf(net, tmp_path / "net", safe_serialization=True)
    assert "no classifier" in refusal_of("export", tmp_path / "net", tmp_path / "a.safetensors")
    trainerd("export", tmp_path / "net", tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    steps = session.get_modelmeta().custom_metadata_map["preprocessing"]
    assert "the whole image" in steps and "32x32, bicubic" in steps

    (path,) = as_files(torch.randint(256, (1, 3, 40, 70), dtype=torch.uint8), tmp_path)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    theirs = outputs_of(net, prepare(Image.open(path))[None])
    pixels = numpy.array(Image.open(path).resize((32, 32), Image.BICUBIC))
    (ours,) = session.run(["logits"], {"images": pixels[None]})
    assert relative_error(torch.tensor(ours), theirs) < 1e-3
    assert relative_error(logits(tmp_path / "net", [path]), theirs) < 1e-3


def test_flags_override_the_configs_preprocessing(tmp_path):
    photos = as_folders(tmp_path / "photos", make_splits(8, 4, side=130))
    net = timm.create_model("resnet18")
    timm.models._hub.save_for_hf(net, tmp_path / "net", safe_serialization=True)
    save_file(net.state_dict(), tmp_path / "bare.safetensors")
    flags = {"model": "resnet18", "data_dir": photos, "image_size": 32, "batch_size": 4}
    flags |= {"num_batches": 1, "freeze": "body", "deterministic": True}

    def run(name, **more):
        train(flags | more | {"train_dir": tmp_path / name})
        about = oracle.metadata(tmp_path / name / "model.safetensors")
        keys = ("format_version", "interpolation", "eval_crop_fraction")
        return [about.get(key) for key in keys], metrics(tmp_path / name, "eval")[-1]["loss"]

    configured, loss = run("configured", init_weights=tmp_path / "net")
    bare, bare_loss = run("bare", init_weights=tmp_path / "bare.safetensors")
    assert (configured, bare) == (["2", "bicubic", "0.95"], ["1", None, "0.875"])
    overrides = {"interpolation": "fast", "eval_crop_fraction": 0.875}
    assert run("overridden", init_weights=tmp_path / "net", **overrides)[1] == bare_loss != loss


@pytest.mark.parametrize("is_imagenet", [False, pytest.param(True, marks=long)])
def test_eval_matches_the_classes_of_a_config(tmp_path, is_imagenet):
    names = ["tench", *(f"thing {n}" for n in range(999))] if is_imagenet else ["dog", "ant"]
    folders = [f"n{n:08}" for n in range(1000)] if is_imagenet else names
    net = timm.create_model("mobilenetv3_small_100", num_classes=len(names))
    net.classifier.bias.data[0] = 100
    timm.models._hub.save_for_hf(net, tmp_path / "net", {"label_names": names})
    ((image, _),) = make_samples(1)
    for n, name in enumerate([*folders, folders[0], folders[0]]):
        write(tmp_path / f"data/val/{name}/{n}.jpg", image)
    trainerd("export", tmp_path / "net", exported := tmp_path / "out.safetensors")
    flags = {"eval": True, "data_dir": tmp_path / "data", "image_size": 8}
    for source in (tmp_path / "net", exported):
        output = train(flags | {"init_weights": source}).stdout
        assert f"Accuracy @ 1 = {3 / (len(names) + 2):.4f}" in output


def test_a_config_beside_the_weights_is_used_or_reported(resnet, tmp_path):
    _, folder = resnet
    words = ["export", tmp_path / "model.safetensors", tmp_path / "out.safetensors"]
    config = (folder / "config.json").read_text()
    (tmp_path / "config.json").write_text(config, encoding="utf-16", newline="\r\n")
    assert "no model.safetensors or" in refusal_of("export", tmp_path, words[2])
    words[1].write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal_of(*words)
    shutil.copy(folder / "model.safetensors", tmp_path)
    assert trainerd(*words).stdout.startswith("resnet18 of 2 classes")

    (tmp_path / "config.json").write_text('{\n"model_type": "resnet",\n}')
    assert "config.json is not valid JSON: parse error at line 3" in refusal_of(*words)
    assert "passing over" in trainerd(*words, "--model=resnet18").stderr
    # Our own weights say all that is needed, whatever lies beside them.
    words[2].rename(words[1])
    assert trainerd("export", tmp_path, words[2]).stderr == ""


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("vit_tiny_patch16_224", {"dynamic_img_size": True}),
        ("mobilenetv3_small_100", {}),
        pytest.param("efficientnet_b0", {}, marks=long),
        pytest.param("convnext_tiny", {}, marks=long),
        pytest.param("vit_small_patch14_reg4_dinov2", {"dynamic_img_size": True}, marks=long),
    ],
)
def test_what_we_save_loads_into_timm_strictly(photos, tmp_path, model, options):
    side = 42 if "patch14" in model else 64
    start = randomized(timm.create_model(model, **options), side)
    torch.save(start.state_dict(), path := tmp_path / "start.pth")
    flags = {"model": model, "init_weights": path, "data_dir": photos, "image_size": side}
    train(flags | {"batch_size": 8, "num_batches": 1, "train_dir": tmp_path / "run"})
    net = timm.create_model(model, num_classes=4, **options)
    net.load_state_dict(load_file(tmp_path / "run/model.safetensors"), strict=True)
    check_same_outputs(net, tmp_path / "run/model.safetensors", side, tmp_path)


def hub(url, tmp_path):
    return ONE_HOST | {"HF_ENDPOINT": url, "TRAINERD_CACHE": str(tmp_path / "cache")}


def test_a_repository_may_have_only_a_pickle(resnet, tmp_path):
    net, folder = resnet
    torch.save(net.state_dict(), tmp_path / "a.bin")
    files = {"pytorch_model.bin": (tmp_path / "a.bin").read_bytes()}
    files["config.json"] = (folder / "config.json").read_bytes()
    pixels = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    words = [as_files(pixels, tmp_path), "--image_size=32", "--eval_crop_fraction=1"]
    words += ["--input_mean=0", "--input_std=1"]
    with mirror(files) as (url, requests):
        ours = logits("hf:someone/net", *words, env=hub(url, tmp_path))
        assert requests[0] == ("config.json", 0) and requests[-1] == ("pytorch_model.bin", 0)
        requests.clear()
        assert torch.equal(ours, logits("hf:someone/net", *words, env=hub(url, tmp_path)))
        assert requests == []
    assert relative_error(ours, outputs_of(net, pixels / 255)) < 2e-4


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (
            {"architecture": "swin_tiny_patch4_window7_224"},
            "is swin_tiny_patch4_window7_224, which",
        ),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, 'act_layer="silu"'),
        ({"architecture": "resnet18", "global_pool": "max"}, "global_pool=max"),
        ({"architecture": "resnet18", "pretrained_cfg": {"mean": "grey"}}, 'for mean: "grey"'),
        ({"architecture": "resnet18", "pretrained_cfg": {"input_size": [3, 8, 0]}}, "[8,0]"),
        ({"model_type": "vit", "hidden_size": 1e300}, "wrong type for hidden_size"),
        ({"architecture": 5}, "wrong type for architecture"),
        ({"model_type": "swin"}, "is swin, which is not in the zoo"),
        ({"model_type": "vit", "num_attention_heads": 8}, "768 with 12 layers, 8 heads"),
        ({"model_type": "vit", "hidden_act": "gelu_new"}, 'hidden_act="gelu_new"'),
        ({"model_type": "dinov2", "use_swiglu_ffn": True}, "use_swiglu_ffn=true"),
        ({"model_type": "resnet", "downsample_in_first_stage": True}, "downsample_in_first_stage"),
        ({"model_type": "convnext", "depths": [1, 1, 1, 1]}, "depths 1+1+1+1"),
        ({"a": json.loads("[" * 40 + "]" * 40)}, "nested more than 32 deep"),
        ({}, "names no architecture"),
    ],
)
def test_another_network_is_refused_before_its_weights_are_fetched(tmp_path, config, reason):
    with mirror({"config.json": json.dumps(config).encode()}) as (url, requests):
        message = refusal({"init_weights": "hf:someone/net"}, env=hub(url, tmp_path))
    assert "hf:someone/net" in message and reason in message
    assert {name for name, _ in requests} <= {"config.json", "preprocessor_config.json"}


@pytest.mark.parametrize(
    ("model", "reason"), [("efficientnet_b0", "pads its convolutions"), ("eficientnet", "eficient")]
)
def test_a_wrong_model_is_refused_before_the_weights_are_fetched(tmp_path, model, reason):
    words = ["export", "hf:someone/net", tmp_path / "a.onnx", f"--model={model}"]
    with mirror({"config.json": b'{"architecture": "tf_efficientnet_b0"}'}) as (url, requests):
        assert reason in refusal_of(*words, env=hub(url, tmp_path))
    assert {name for name, _ in requests} <= {"config.json"}


@pytest.mark.parametrize(
    ("model", "args", "reason"),
    [
        ("vit_tiny_patch16_224", "depth=3", "has no 'depth'"),
        ("vit_tiny_patch16_224", "norm_eps", "key=value"),
        ("vit_tiny_patch16_224", "norm_eps=-1", "norm_eps"),
        ("vit_tiny_patch16_224", "pos_grid=100000", "pos_grid"),
        ("vit_tiny_patch16_224", "global_pool=max", "global_pool"),
        ("mobilenetv3_small_100", "pos_grid=3", "mobilenetv3_small_100 has no"),
        ("lenet", "norm_eps=0.001", "lenet has no"),
    ],
)
def test_model_args_take_effect_or_are_refused(model, args, reason):
    assert reason in refusal({"model": model, "model_args": args})
