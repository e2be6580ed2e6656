"""Starting from other people's weights."""

import json
import shutil

import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save, save_file
from torchvision import transforms

import oracle
from jobs import ONE_HOST, metrics, only_error, predictions, refusal, train, weights
from libraries import fetched
from mirror import mirror

CONFIG = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}}


@pytest.fixture(scope="module")
def resnet18():
    return torchvision.models.resnet18().state_dict()


@pytest.fixture
def tuning(photos, tmp_path):
    flags = {"data_dir": photos, "image_size": 32, "batch_size": 8, "num_batches": 2}
    return flags | {"train_dir": tmp_path / "run"}


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
def test_the_head_is_replaced_and_the_body_can_be_frozen(tuning, resnet18, tmp_path, kind):
    theirs = {name: t.to(kind) if t.is_floating_point() else t for name, t in resnet18.items()}
    save_file(theirs, path := tmp_path / "torchvision.safetensors")
    log = train(tuning | {"model": "resnet18", "init_weights": path, "freeze": "body"}).stderr
    assert "for 1000 classes and the data has 4" in log
    ours = load_file(tmp_path / "run/model.safetensors")
    assert ours.pop("fc.weight").shape == (4, 512) and ours.pop("fc.bias").any()
    assert all(torch.equal(tensor, theirs[name].float()) for name, tensor in ours.items())


@pytest.mark.parametrize("classes", [0, 7])
def test_a_resnet50_of_the_hub_is_pytorchs_whatever_its_head(tuning, tmp_path, classes):
    (folder := tmp_path / "hub/someone/net").mkdir(parents=True)
    save_file(
        timm.create_model("resnet50", num_classes=classes).state_dict(),
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps(CONFIG | {"architecture": "resnet50"}))
    flags = tuning | {"init_weights": "hf:someone/net", "freeze": "body"}
    train(flags, env=ONE_HOST | {"TRAINERD_CACHE": str(tmp_path)})
    assert oracle.metadata(tmp_path / "run/model.safetensors")["model"] == "resnet50_v1.5"


def test_the_loss_of_adamw_has_no_l2_term(job):
    train(job | {"optimizer": "adamw", "weight_decay": 1, "num_batches": 1, "display_every": 1})
    assert metrics(job["train_dir"], "step")[0]["loss"] < 5


def test_weights_that_do_not_fit_are_refused_with_both_shapes(tuning, resnet18, tmp_path):
    save_file(resnet18, path := tmp_path / "torchvision.safetensors")
    message = refusal(tuning | {"model": "resnet50", "init_weights": path})
    assert "layer1.0.conv1.weight as F32 [64, 64, 3, 3]" in message and "[64, 64, 1, 1]" in message
    assert not (tmp_path / "run").exists()


def test_a_download_is_cached_only_when_it_is_whole(tuning, resnet18, tmp_path):
    whole = save(resnet18)
    flags = tuning | {"init_weights": "hf:someone/net"}
    files = {"model.safetensors": whole[:-9], "config.json": json.dumps(CONFIG).encode()}
    with mirror(files, cuts=files) as (url, requests):
        env = ONE_HOST | {"HF_ENDPOINT": url, "TRAINERD_CACHE": str(tmp_path / "cache")}
        assert "not a valid safetensors" in only_error(train(flags, status=1, env=env).stderr)
        del files["model.safetensors"]
        assert "404" in only_error(train(flags, status=1, env=env).stderr)
        assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]

        files["model.safetensors"] = whole
        train(flags | {"deterministic": True, "local_workers": 2}, env=env)
        requests.clear()
        again = {"train_dir": tmp_path / "again", "deterministic": True, "global_batch_size": 16}
        train(flags | again, env=env)
        assert requests == [] and weights(tmp_path / "again") == weights(tmp_path / "run")
    scaling = json.loads(oracle.metadata(tmp_path / "run/model.safetensors")["input_scaling"])
    assert scaling["offset"] == pytest.approx([-0.2, -0.4, -0.6])
    assert "is not a name" in refusal(
        tuning | {"init_weights": "hf:../x", "train_dir": None}, env=env
    )


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_pretrained_models_give_pytorchs_class(public, name):
    folder, env = fetched(f"timm/{name}")
    ours = predictions(f"hf:timm/{name}", public / "imagenet-sample", env=env)
    net = timm.create_model(name).eval()
    net.load_state_dict(load_file(folder / "model.safetensors"))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    images = torch.stack([prepare(Image.open(path).convert("RGB")) for path in ours])
    with torch.no_grad():
        theirs = torch.cat([net(batch).argmax(1) for batch in images.split(20)]).tolist()
    same = sum(top[0]["label"] == label for top, label in zip(ours.values(), theirs, strict=True))
    print(f"{name}: {same} of {len(ours)}")
    assert len(ours) == 200 and same >= 0.97 * 200


def fine_tune_in_pytorch(start, data, side, epochs, seed):
    """It follows the flags of the test below."""
    torch.manual_seed(seed)
    net = torchvision.models.resnet18()
    net.load_state_dict(load_file(start))
    net.fc = torch.nn.Linear(512, 10)
    scaled = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def batches(split, *varied):
        prepare = transforms.Compose(
            [transforms.Resize(side), *varied, transforms.ToTensor(), scaled]
        )
        images = torchvision.datasets.ImageFolder(data / split, prepare)
        return torch.utils.data.DataLoader(images, 32, shuffle=True)

    training = batches("train", transforms.RandomCrop(side, 4), transforms.RandomHorizontalFlip())
    norms = {
        id(p) for m in net.modules() if isinstance(m, torch.nn.BatchNorm2d) for p in m.parameters()
    }
    groups = [
        {"params": [p], "weight_decay": 0 if id(p) in norms else 0.05} for p in net.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, 0.001)
    warmup, steps = len(training), epochs * len(training)

    def factor(step):
        late = torch.tensor((step - warmup) / (steps - warmup))
        return (step + 1) / warmup if step < warmup else (1 + torch.cos(torch.pi * late).item()) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for _ in range(epochs):
        for images, labels in training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(images), labels).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        hits = [net.eval()(images).argmax(1) == labels for images, labels in batches("test")]
    return torch.cat(hits).float().mean().item()


@pytest.mark.long
def test_fine_tuning_on_1000_images_comes_within_two_points_of_pytorch(cifar, tmp_path):
    folder, env = fetched("timm/resnet18.a1_in1k")
    for source in cifar.glob("**/train/*"):
        shutil.copytree(
            source.parents[1] / "test" / source.name, tmp_path / "data/test" / source.name
        )
        (target := tmp_path / "data/train" / source.name).mkdir(parents=True)
        for path in sorted(source.iterdir())[:100]:
            shutil.copy(path, target)
    flags = {"init_weights": "hf:timm/resnet18.a1_in1k", "data_dir": tmp_path / "data"}
    flags |= {"image_size": 64, "batch_size": 32, "num_epochs": 8, "gradient_clip_norm": 1}
    flags |= {"optimizer": "adamw", "init_learning_rate": 0.001, "weight_decay": 0.05}
    flags |= {"num_learning_rate_warmup_epochs": 1, "cosine_decay": True}
    flags |= {"eval_during_training_every_n_epochs": 8, "train_dir": tmp_path / "run"}
    train(flags, env=ONE_HOST | env)
    ours = metrics(tmp_path / "run", "eval")[-1]["top1"]
    theirs = fine_tune_in_pytorch(folder / "model.safetensors", tmp_path / "data", 64, 8, seed=0)
    print(f"trainerd {ours:.4f}, PyTorch {theirs:.4f}")
    assert ours >= theirs - 0.02
