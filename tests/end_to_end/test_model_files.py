"""Model files, against PyTorch and against what a release saved."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import image_data
import oracle
from jobs import ROOT, mpirun, predictions, refusal, train, trainerd, weights
from random_models import RandomModelFile

EXAMPLE = ROOT / "recipes/small-resnet.pbtxt"
SAMPLES = ROOT / "tests/samples"


def attention(queries, keys, values, heads, scale=None):
    parts = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    return F.scaled_dot_product_attention(*parts, scale=scale).transpose(1, 2).flatten(2)


def second_sample(t, x, training):
    """This is model-v2.pbtxt, as the docs define its layers, on the state dict `t`."""
    x = F.conv2d(F.pad(x, (0, 1, 1, 2)), t["stem.weight"], t["stem.bias"], (2, 1), 0, (1, 2))
    norm = (t[f"bn.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    x = F.hardswish(F.batch_norm(x, *norm, training, momentum=0.2))
    means = x.mean((2, 3), keepdim=True)
    x = x * F.hardsigmoid(F.conv2d(means, t["excite.weight"], t["excite.bias"]))
    x = F.max_pool2d(F.pad(x, (1, 0), value=-torch.inf), 2, (2, 3), ceil_mode=True)

    x = x + F.interpolate(t["grid"][None], 4, mode="bicubic", antialias=True)
    x = F.interpolate(x, (3, 6), mode="bicubic")[..., 1::2]
    patches = F.channel_shuffle(x, 2).flatten(2).transpose(1, 2)

    x = torch.cat([t["class_token"].expand(len(x), 1, 8), patches], 1) + t["positions"][:, 0]
    x = x * torch.tensor([0.5, 0.75, 1, 1.25, -0.5, -0.75, -1, -1.25])
    y = F.layer_norm(x, [8], t["norm.weight"], t["norm.bias"], 0.01)
    y = attention(*F.linear(y, t["in_proj_weight"], t["qkv.bias"]).chunk(3, 2), heads=2)
    x = x + F.gelu(F.linear(y, t["proj.weight"]))

    x = attention(x[:, :-8], F.silu(x), x.sigmoid(), heads=4, scale=0.9) * 4 - 2
    x = F.linear(x.transpose(1, 2).flatten(1), t["hidden.weight"])
    x = torch.cat([x, t["logits"].expand(len(x), 1)], 1)[:, 1:]
    return F.linear(x, t["head.weight"], t["head.bias"]) * 2


def test_the_layers_of_version_2_step_and_predict_as_pytorch_does(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 12, 10, 3), np.uint8)
    samples = [(image_data.encoded(pixels, "PNG"), i % 4) for i, pixels in enumerate(noise)]
    data = image_data.as_folders(tmp_path / "data", {"train": samples, "val": samples})
    # PyTorch would drop other samples.
    text = (SAMPLES / "model-v2.pbtxt").read_text().replace("rate: 0.1", "rate: 0")
    job = {"model": image_data.write(tmp_path / "net.pbtxt", text), "data_dir": data}
    job |= {"optimizer": "sgd", "weight_decay": 0, "num_batches": 1, "crop": "none", "flip": False}
    for name, rate in {"start": 0, "end": 0.1}.items():
        train(job | {"train_dir": tmp_path / name, "init_learning_rate": rate})
    start, end = (load_file(tmp_path / name / "model.safetensors") for name in ("start", "end"))

    state = {name: tensor.double() for name, tensor in start.items()}
    state["bn.running_mean"].zero_()
    state["bn.running_var"].fill_(1)
    learned = [t.requires_grad_() for n, t in state.items() if not re.search("running|posit", n)]
    images = torch.from_numpy(noise).permute(0, 3, 1, 2).double() / 127.5 - 1
    F.cross_entropy(second_sample(state, images, True), torch.arange(8) % 4).backward()
    torch.optim.SGD(learned, 0.1).step()
    assert "ramp" not in end and end["logits"].shape == ()
    assert all(t.grad.abs().max() > 1e-4 for t in learned if t is not state["stem.bias"])
    torch.testing.assert_close(end, state, check_dtype=False, atol=2e-6, rtol=1e-5)

    expected = second_sample(state, images, False).softmax(1).detach().numpy()
    for path, top in predictions(tmp_path / "end", data / "val", top=4).items():
        scores = {row["label"]: row["score"] for row in top}
        assert scores == pytest.approx(dict(enumerate(expected[int(path.stem)])), rel=1e-4)
    trainerd("export", tmp_path / "end", tmp_path / "net.onnx")
    (scores,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
        ["scores"], {"images": noise}
    )
    assert scores == pytest.approx(expected, rel=1e-4)


@pytest.mark.long
def test_random_graphs_take_the_same_step_on_the_cpu_and_the_gpu(gpu, tmp_path):
    splits = image_data.make_splits(8, 4, side=6, format="PNG")
    job = {"data_dir": image_data.as_folders(tmp_path / "data", splits), "batch_size": 8}
    job |= {"optimizer": "sgd", "init_learning_rate": 0.1, "num_batches": 1, "precision": "fp32"}
    for seed in range(60):
        text = RandomModelFile(seed).text
        print(text, end="\n\n")
        job["model"] = image_data.write(tmp_path / "net.pbtxt", text)
        runs = [tmp_path / f"{device}{seed}" for device in ("cpu", "gpu")]
        train(job | {"train_dir": runs[0]})
        gpu.train(job | {"train_dir": runs[1]})
        states = (load_file(run / "model.safetensors") for run in runs)
        torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)


def test_the_samples_and_the_docs_have_every_layer():
    schema = (ROOT / "models/io/network.proto").read_text()
    kinds = re.findall(r"(\w+) = \d+;", re.search(r"oneof op \{(.*?)\}", schema, re.S)[1])
    samples = "".join(path.read_text() for path in SAMPLES.glob("model-v*.pbtxt"))
    docs = (ROOT / "docs/model-files.md").read_text()
    assert len(kinds) > 20
    assert [kind for kind in kinds if f" {kind} {{" not in samples] == []
    assert [kind for kind in kinds if f"| `{kind}` |" not in docs] == []


def test_the_examples_of_the_docs_are_valid(tmp_path):
    examples = re.findall(r"```\n(name: .*?)```", (ROOT / "docs/model-files.md").read_text(), re.S)
    paths = [image_data.write(tmp_path / f"{i}.pbtxt", text) for i, text in enumerate(examples)]
    listed = trainerd("models", *paths).stdout
    assert "two_convs" in listed and "one_block_vit" in listed


def test_a_model_file_travels_with_its_run(exact_job, tmp_path):
    job = exact_job | {"model": EXAMPLE}
    train(job)
    # As an editor on Windows and a web page leave it.
    saved = "\ufeff" + EXAMPLE.read_text().replace("\n", " \r\n").replace(": ", ":\u00a0")
    (path := tmp_path / "my net.pbtxt").write_text(saved, newline="")
    other = job | {"model": path, "train_dir": tmp_path / "other"}
    train(other | {"num_batches": 5, "local_workers": 2})
    path.write_text(saved.replace("64 size", "48 size"))
    assert "the model file has changed" in refusal(other)
    path.unlink()
    train(other | {"model": None}, mpirun(2))
    assert weights(tmp_path / "other") == weights(job["train_dir"])


def test_a_released_run_resumes_although_the_zoo_has_since_taken_its_name(data, tmp_path):
    """Release 0.1.0 saved the sample after 4 steps of this job."""
    text = (SAMPLES / "model-v1.pbtxt").read_text().replace("every_layer", "densenet121")
    job = {"model": image_data.write(tmp_path / "net.pbtxt", text), "data_dir": data, "seed": 1}
    job |= {"optimizer": "momentum", "init_learning_rate": 0.1, "deterministic": True}
    train(job | {"train_dir": tmp_path / "new", "num_batches": 6})

    sample = SAMPLES / "checkpoint-of-model-v1.safetensors"
    (old := tmp_path / "old/checkpoints").mkdir(parents=True)
    shutil.copy(sample, old / "step-000000004.safetensors")
    assert "step-000000004" in train(job | {"train_dir": old.parent, "num_batches": 5}).stderr
    train({"train_dir": old.parent, "num_batches": 6})
    states = (load_file(tmp_path / run / "model.safetensors") for run in ("old", "new"))
    torch.testing.assert_close(*states)
    assert "densenet121-file" in trainerd("export", sample, tmp_path / "net.onnx").stdout

    # The release wrote the name into the run's flags as it was.
    flags = (tmp_path / "new/flags").read_text().replace("densenet121-file", "densenet121")
    again = {"train_dir": tmp_path / "again", "data_dir": data, "num_batches": 6}
    train({"flagfile": image_data.write(tmp_path / "flags", flags)} | again)
    assert weights(tmp_path / "again") == weights(tmp_path / "new")


def test_a_long_network_with_constants_travels_and_resumes(exact_job, tmp_path):
    """Its text is too long for a command line, so the run keeps it compressed."""
    padding = "".join(f'layer {{ name: "{"pad" * 30}{i}" scale {{}} }}\n' for i in range(900))
    text = (SAMPLES / "model-v2.pbtxt").read_text() + padding
    job = exact_job | {"model": image_data.write(tmp_path / "long.pbtxt", text), "num_batches": 4}
    train(job)
    other = job | {"train_dir": tmp_path / "other"}
    train(other | {"num_batches": 2, "local_workers": 2})
    train(other | {"num_batches": 3})
    train(other | {"model": None})
    assert "deflated" in oracle.metadata(tmp_path / "other/model.safetensors")["model_text"]
    assert weights(tmp_path / "other") == weights(job["train_dir"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters: 64", "filtres: 64", "line 17, layer 'conv3': .*filtres"),
        ('"bn2", "stem"', '"bn2", "stam"', "line 14, layer 7: its input 'stam' is neither"),
        ('"bn2", "stem"', '"bn2", "bn1"', "line 14, layer 7: cannot add 32x12x12 to 32x6x6"),
        ("max_pool { size: 2", "max_pool { size: 20", "line 10, layer 'stem': "),
        ('"conv2"', '"conv1"', "line 12, layer 'conv1': an earlier layer has the same name"),
        ("dense {}", "relu {}", "line 22, layer 'fc': the last layer must be"),
        ("global_average", "mish", "line 20, layer 12: .*mish"),
        ("image_size: 32", "format_version: 3", "a later release"),
    ],
)
def test_an_error_in_a_model_file_names_the_line_and_the_layer(job, tmp_path, old, new, message):
    (path := tmp_path / "net.pbtxt").write_text(EXAMPLE.read_text().replace(old, new))
    assert re.search(f"{path}.*{message}", refusal(job | {"model": path}))
    assert not job["train_dir"].exists()


@pytest.mark.parametrize(
    ("first", "second"),
    [("first_row: 0", "first_row: 5"), ("", "first_row: 4"), ("transposed: true", "first_row: 4")],
)
def test_layers_that_share_out_a_tensor_must_have_each_row_once(job, tmp_path, first, second):
    def with_tensors(*forms):
        layers = [f'layer {{ dense {{ units: 4 }} tensor {{ name: "w" {f} }} }}' for f in forms]
        text = " ".join(["layer { dense { units: 4 } }", *layers, "layer { dense {} }"])
        (tmp_path / "net.pbtxt").write_text(text)
        return job | {"model": tmp_path / "net.pbtxt", "num_batches": 1}

    assert "the tensors called 'w' must be" in refusal(with_tensors(first, second))
    train(with_tensors("first_row: 4", "first_row: 0"))
    assert load_file(job["train_dir"] / "model.safetensors")["w"].shape == (8, 4)
