"""Files from torch.save, which trainerd reads without running their pickles."""

import argparse
import collections
import json
import os
import pickle
import struct
import zipfile

import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

import oracle
from jobs import refusal_of, train, trainerd

FORMATS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "protocol-5": {"pickle_protocol": 5},
}
each_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)


@pytest.fixture
def net():
    net = oracle.twin("resnet20", 3, 32)
    net(torch.randn(2, 3, 8, 8))  # This moves the running statistics away from 0 and 1.
    return net


def export(path, *flags, **options):
    output = path.with_name("out.safetensors")
    return trainerd("export", path, output, "--model=resnet20", *flags, **options), output


def check_loads_as(path, expected, *flags):
    result, output = export(path, *flags)
    ours = load_file(output)
    assert ours.keys() == expected.keys()
    assert [name for name, t in expected.items() if not torch.equal(ours[name], t.float())] == []
    return result.stderr


def refusal_for(path, *flags, **options):
    output = path.with_name("out.safetensors")
    return refusal_of("export", path, output, "--model=resnet20", *flags, **options)


@each_format
@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_every_float_type_loads_exactly(net, tmp_path, options, kind):
    torch.save(net.to(kind).state_dict(), path := tmp_path / "modèle.pth", **options)
    check_loads_as(path, oracle.tensors(net))


@each_format
def test_views_of_shared_storage_load_exactly(net, tmp_path, options):
    state = oracle.tensors(net)
    vectors = [name for name, t in state.items() if t.dim() == 1]
    spaced = torch.cat([state[name] for name in vectors]).repeat_interleave(3)[1::3]
    state |= zip(vectors, spaced.split([len(state[name]) for name in vectors]), strict=True)
    for name, tensor in state.items():
        if tensor.dim() == 4:
            state[name] = tensor.contiguous(memory_format=torch.channels_last)
    state["fc.weight"] = torch.nn.Parameter(state["fc.weight"].T.contiguous().T)
    state["fc.bias"] = torch.tensor([0.25]).expand(len(state["fc.bias"]))
    state["layer1.1.conv1.weight"] = state["layer1.0.conv1.weight"]
    torch.save(state, path := tmp_path / "views.pt", **options)
    check_loads_as(path, state)


@each_format
def test_the_weights_are_found_in_a_training_checkpoint(net, tmp_path, options):
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(2, 3, 8, 8)).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": 2**70,
        "state_dict": net.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "random": torch.get_rng_state(),
        "notes": [{1, 2}, b"\xff", (None, -1.5, True), torch.Size([1]), torch.device("cpu")],
    }
    torch.save(checkpoint, path := tmp_path / "checkpoint.bin", **options)
    assert "under 'state_dict'" in check_loads_as(path, oracle.tensors(net))


def test_the_user_chooses_among_several_state_dicts(net, tmp_path):
    average = {name: tensor + 1 for name, tensor in oracle.tensors(net).items()}
    torch.save({"model": net.state_dict(), "ema": {"module": average}}, path := tmp_path / "a.pth")
    assert "ema.module. Choose one with --weights_key" in refusal_for(path)
    assert "no tensors under 'best'" in refusal_for(path, "--weights_key=best")
    check_loads_as(path, average, "--weights_key=ema.module")
    check_loads_as(path, oracle.tensors(net), "--weights_key=model")


@pytest.mark.parametrize("save", [torch.save, save_file])
@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module.backbone."])
def test_the_prefixes_of_wrappers_are_removed(net, tmp_path, prefix, save):
    state = {
        prefix + name.replace("layer2.", "layer2._orig_mod."): tensor
        for name, tensor in net.state_dict().items()
    }
    save(state, path := tmp_path / "wrapped")
    check_loads_as(path, oracle.tensors(net))


def test_a_run_starts_from_a_pth_file(net, photos, tmp_path):
    torch.save(torch.nn.DataParallel(net).state_dict(), path := tmp_path / "a.pth")
    flags = {"model": "resnet20", "data_dir": photos, "image_size": 16, "batch_size": 8}
    train(flags | {"init_weights": path, "freeze": "body", "num_batches": 1, "train_dir": tmp_path})
    ours = load_file(tmp_path / "model.safetensors")
    assert torch.equal(ours["conv1.weight"], net.state_dict()["conv1.weight"])


def test_a_users_own_resnet50_is_not_taken_for_version_1(tmp_path):
    torch.save(torchvision.models.resnet50(num_classes=3).state_dict(), path := tmp_path / "r.pth")
    command = ("export", path, tmp_path / "out.safetensors")
    assert "Give --model=resnet50_v1.5" in refusal_of(*command, "--model=resnet50")
    trainerd(*command, "--model=resnet50_v1.5")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("net.pth", "as --init_weights"),
        ("hf:timm/resnet18.a1_in1k", "as --init_weights"),
        ("efficientnet_b0.ra_in1k", "Did you mean efficientnet_b0?"),
        ("vit_small", "Did you mean vit_small_"),
    ],
)
def test_weights_or_a_short_name_as_the_model_get_advice(model, advice):
    assert advice in refusal_of(f"--model={model}")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@each_format
def test_a_pickle_with_code_is_refused_and_not_run(net, tmp_path, options):
    path, folder = tmp_path / "a.pth", tmp_path / "made"
    torch.save({"model": net.state_dict(), "x": MakesFolder(folder)}, path, **options)
    assert "needs posix.mkdir, but trainerd runs no pickled code" in refusal_for(path)
    assert not folder.exists()
    torch.save({"model": net.state_dict(), "args": argparse.Namespace(a=1)}, path, **options)
    assert "needs argparse.Namespace" in refusal_for(path)


@each_format
def test_a_whole_module_gets_the_line_that_saves_its_state_dict(tmp_path, options):
    torch.save(torch.nn.Sequential(torch.nn.Linear(2, 2)), path := tmp_path / "a.pth", **options)
    message = refusal_for(path)
    assert "whole pickled module" in message and "torch.save(model.state_dict()," in message


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_files_are_refused_for_what_they_are(net, tmp_path):
    path = tmp_path / "a.pt"
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(path)
    assert "TorchScript" in refusal_for(path)
    path.write_text("<html>Please sign in</html>")
    assert "is not from torch.save" in refusal_for(path)
    path.write_bytes(pickle.dumps(net.state_dict()))
    assert "torch.save did not write" in refusal_for(path)
    torch.save([torch.ones(1)], path)
    assert "no dict of tensors" in refusal_for(path)
    torch.save(net.state_dict() | {"conv1.weight": torch.ones(16, 3, 3, 3).long()}, path)
    assert "conv1.weight as I64" in refusal_for(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("photos/a.jpg", "")
    assert "no data.pkl" in refusal_for(path)


@each_format
def test_a_file_that_is_cut_short_is_refused(net, tmp_path, options):
    torch.save(net.state_dict(), path := tmp_path / "a.pth", **options)
    whole = path.read_bytes()
    for size in (300, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:size])
        assert "cut short" in refusal_for(path)


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    """Passes each member of a zip file through `change`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(changed := path.with_name("changed.pth"), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, change(name.partition("/")[2], content))
    return changed


def test_tensors_must_lie_within_their_storage(tmp_path):
    torch.save({"a": torch.ones(200)[100:]}, path := tmp_path / "a.pth")
    short = rewritten(path, lambda name, content: content[:-4] if name == "data/0" else content)
    assert "values of a are missing" in refusal_for(short)
    shifted = rewritten(path, lambda _, content: content.replace(b"QKd", b"QKe"))
    assert "past the end of its storage" in refusal_for(shifted)
    assert "compressed" in refusal_for(rewritten(path, lambda _, same: same, zipfile.ZIP_DEFLATED))


def test_size_and_nesting_are_limited(net, tmp_path):
    nested = oracle.tensors(net)
    for _ in range(8):
        nested = collections.OrderedDict(model=nested)
    nested["itself"] = nested
    torch.save(nested, path := tmp_path / "a.pth")
    check_loads_as(path, oracle.tensors(net))
    torch.save({"more": nested}, path)
    assert "nested more than 8 deep" in refusal_for(path)

    def with_pickle(text):
        return rewritten(path, lambda name, content: text if name == "data.pkl" else content)

    tuple_in_tuples = b"\x80\x02)" + b"\x85" * 300_000 + b"."
    assert "no dict of tensors" in refusal_for(with_pickle(tuple_in_tuples))
    assert "more than 4194304 instructions" in refusal_for(with_pickle(b"\x80\x02" * (2**22 + 1)))


def test_weights_of_a_later_release_are_refused(net, tmp_path):
    about = {"model": "resnet20", "input_scaling": '{"scale":1,"offset":0}', "format_version": "4"}
    save_file(net.state_dict(), path := tmp_path / "later.safetensors", about)
    assert "from a later release" in refusal_for(path)


def test_a_long_safetensors_header_is_read_in_linear_time(net, tmp_path):
    # In quadratic time these would take minutes, and the limit on CPU time would end the program.
    empty = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({f"t{i}": empty for i in range(120_000)}).encode()
    (path := tmp_path / "many.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    limited = ["sh", "-c", 'ulimit -t 30; exec "$@"', "sh"]
    assert "lacks resnet20's tensor fc.weight" in refusal_for(path, launcher=limited)
