"""--model net.onnx, for modules that PyTorch's two exporters have written."""

import copy
import json
import re
import shutil

import onnx
import onnxruntime
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch import nn

import oracle
from idx_data import CLASSES, read_split, write_data_set
from jobs import addresses, by_hand, mpirun, refusal_of, train, trainerd, weights
from onnx_modules import (
    Around,
    Arrangements,
    Mixed,
    Shuffled,
    export,
    from_timm,
    from_torchvision,
    from_transformers,
)
from timm_steps import PLAIN_SGD, assert_within_tolerance

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step_of(path, side=16, samples=5, run=train, **flags):
    """Returns the log and the weights' path after one step on `samples` images."""
    folder = path.parent
    data = write_data_set(folder / "data", samples, side=side, channels=3)
    job = {"model": path, "data_dir": data, "num_classes": CLASSES, "train_dir": folder / "run"}
    log = run(job | {"batch_size": samples} | PLAIN_SGD | flags).stderr
    return log, folder / "run/model.safetensors"


def assert_takes_pytorchs_step(net, path, side=16, samples=5, **options):
    """The weights must load back strictly, and differ from the start as PyTorch's do."""
    log, saved = step_of(path, side, samples, **options)
    assert f"warning: {path}" not in log
    loaded = copy.deepcopy(net)
    loaded.load_state_dict(load_file(saved))

    stepped = oracle.without_dropout(copy.deepcopy(net).double().train())
    images, labels = oracle.inputs(saved, path.parent / "data", "train")
    nn.functional.cross_entropy(stepped(images), labels).backward()
    torch.optim.SGD(stepped.parameters(), 1).step()
    assert_within_tolerance(oracle.update_errors(*map(oracle.tensors, (net, loaded, stepped))))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("regnet_y_400mf", "script"),
        ("squeezenet1_1", "dynamo"),
        long("regnet_y_400mf", "dynamo"),
        long("squeezenet1_1", "script"),
    ],
)
def test_torchvision_models_outside_the_zoo_take_pytorchs_step(tmp_path, name, how):
    net = from_torchvision(name)
    assert_takes_pytorchs_step(net, export(net, tmp_path / f"{name}.onnx", how, 64), 64, 8)


# A batch of 3 is also the number of heads of one layer, and of the parts of its projection.
@pytest.mark.parametrize(
    ("module", "how", "batch"),
    [
        (Mixed, "dynamo", 3),
        (Mixed, "script", 1),
        (Mixed, "script, opset 14, dynamic", 2),
        (Arrangements, "script", 2),
        (Arrangements, "script", 1),
        long(Mixed, "dynamo", 1),
        long(Mixed, "dynamo, opset 18", 2),
        long(Mixed, "dynamo, opset 23", 2),
        long(Mixed, "dynamo, dynamic", 2),
        long(Arrangements, "dynamo", 2),
        long(Arrangements, "dynamo", 1),
        long(Arrangements, "script, opset 14, dynamic", 2),
    ],
)
def test_own_modules_take_pytorchs_step(tmp_path, module, how, batch):
    net = module()
    assert_takes_pytorchs_step(net, export(net, tmp_path / "net.onnx", how, batch=batch))


@pytest.mark.parametrize("seeds", [range(20), long(range(20, 200))], ids=str)
def test_random_arrangements_take_pytorchs_step(tmp_path, seeds):
    for seed in seeds:
        print("seed", seed)
        net = Shuffled(seed)
        (folder := tmp_path / str(seed)).mkdir()
        path = export(net, folder / "net.onnx", side=6, batch=1 + seed % 3)
        assert_takes_pytorchs_step(net, path, side=6)


FAMILIES = [
    *((from_torchvision, name) for name in ("vit", "convnext", "densenet", "efficientnet_b0")),
    *((from_torchvision, name) for name in ("mobilenet_v3_small", "shufflenet_v2_x0_5")),
    *((from_timm, name) for name in ("vit_tiny_patch16_224", "convnext_tiny", "densenet121")),
    *((from_timm, name) for name in ("tf_efficientnet_b0", "mobilenetv3_small_100", "resnet18d")),
    (from_transformers, "vit"),
]


@pytest.mark.long
@pytest.mark.parametrize(
    ("library", "name", "how"),
    [
        *((*family, how) for family in FAMILIES for how in ("dynamo", "script")),
        (from_timm, "vit_small_patch14_reg4_dinov2", "dynamo"),  # TorchScript cannot antialias.
    ],
)
def test_each_family_takes_pytorchs_step(tmp_path, library, name, how):
    side = 32 if (library, name) == (from_torchvision, "vit") else 64
    net = library(name)
    assert_takes_pytorchs_step(net, export(net, tmp_path / "net.onnx", how, side), side, 8)


@pytest.mark.long
def test_the_cuda_back_end_takes_the_step_too(gpu, tmp_path):
    net = Mixed()
    path = export(net, tmp_path / "net.onnx")
    assert_takes_pytorchs_step(net, path, run=gpu.train, precision="fp32")


# TorchScript folds the two parts of the cross-attention's projection, and no name is left of those.
@pytest.mark.parametrize(
    ("how", "lost"),
    [
        ("dynamo, optimized", set()),
        ("script, folded", {"pool.in_proj_weight", "pool.in_proj_bias"}),
    ],
)
def test_merged_transposed_and_removed_tensors_get_their_own_names_back(tmp_path, how, lost):
    net = Mixed(norm=lambda _: nn.Identity())
    nn.init.zeros_(net.stem[0].bias)
    path = export(net, tmp_path / "net.onnx", how)
    assert len(set(oracle.tensors(net)) - {t.name for t in onnx.load(path).graph.initializer}) > 10
    log, saved = step_of(path)
    ours = load_file(saved)
    assert "does not record the names" in log

    shutil.rmtree(tmp_path / "run")
    expected = load_file(step_of(export(net, path, "script"))[1])
    assert expected.keys() - ours.keys() == lost and len(ours) == len(expected) + len(lost)
    for name in expected.keys() - lost:
        torch.testing.assert_close(ours[name], expected[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("how", ["dynamo, optimized", "script, folded"])
def test_folded_batch_norms_get_a_notice(tmp_path, how):
    net = Around(lambda net, x: net.norm(x).relu(), norm=nn.BatchNorm2d(8))
    log, saved = step_of(export(net, tmp_path / "net.onnx", how))
    assert log.count("batch norms were folded") == 1 and "optimize=False" in log
    assert set(load_file(saved)) == {"conv.weight", "conv.bias", "head.weight", "head.bias"}


def saved_network(path):
    return oracle.metadata(path)["model_text"]


@pytest.mark.parametrize("how", ["script, training", long("dynamo, training")])
def test_an_export_in_training_mode_keeps_dropout_and_drop_path(tmp_path, how):
    def forward(net, x):
        return net.dropout(x + net.drop_path(x.relu()))

    drop_path = torchvision.ops.StochasticDepth(0.25, "row")
    net = Around(forward, dropout=nn.Dropout(0.5), drop_path=drop_path)
    log, saved = step_of(export(net, tmp_path / "net.onnx", how))
    assert "no dropout" not in log and "scale" not in saved_network(saved)
    assert re.findall(r"(drop\w+) { rate: (\S+)", saved_network(saved)) == [
        ("drop_path", "0.25"),
        ("dropout", "0.5"),
    ]
    assert "its own drop path" in refusal_of(
        "--model", tmp_path / "net.onnx", "--drop_path_rate=0.1"
    )
    assert "no dropout" in trainerd("models", export(net, tmp_path / "eval.onnx")).stderr


@pytest.mark.parametrize(
    "bounds",
    [(-1e9, None), (None, 1e9), (-1e9, 0.3), (-0.2, 0.4), (0.1, 1e9), (-1e9, -0.1)],
    ids=str,
)
def test_a_clamp_keeps_small_values_however_far_its_bounds_are(tmp_path, bounds):
    net = Around(lambda _, x: x.clamp(*bounds))
    assert_takes_pytorchs_step(net, export(net, tmp_path / "net.onnx"))


def test_buffers_that_torchscript_does_not_mark_get_notices(tmp_path):
    net = Around(lambda net, x: (x * net.gains)[:, net.order])
    net.register_buffer("gains", torch.rand(8, 1, 1))
    net.register_buffer("order", torch.arange(8))
    log = trainerd("models", export(net, tmp_path / "net.onnx")).stderr
    assert "gains will be learned" in log and "will lack order" in log


def test_a_dropout_rate_is_refused_if_the_export_left_the_dropout_out(tmp_path):
    net = Around(lambda net, x: net.dropout(x), dropout=nn.Dropout(0.5))
    path = export(net, tmp_path / "net.onnx")
    assert "has no dropout" in refusal_of(f"--model={path}", "--dropout_rate=0.9")


def test_a_final_softmax_is_cut_off(tmp_path):
    net = nn.Sequential(Around(lambda _, x: x.relu()))
    path = export(nn.Sequential(net[0], nn.Softmax(1)), tmp_path / "net.onnx")
    assert "softmax is cut off" in trainerd("models", path).stderr
    assert_takes_pytorchs_step(net, path)


def test_the_usual_permutations_cost_no_copy(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)

    def forward(net, x):
        x = net.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return net.layer(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)

    net = Around(forward, linear=nn.Linear(8, 8), layer=layer)
    _, saved = step_of(export(net, tmp_path / "net.onnx", "script, opset 14, dynamic"))
    assert " ".join(re.findall(r" (?!layer |tensor )(\w+) {", saved_network(saved))) == (
        "conv token_dense token_dense attention token_dense add layer_norm "
        "token_dense gelu token_dense add layer_norm mean dense"
    )


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The module, the flags of a run of it, and that run's weights from a single worker."""
    folder = tmp_path_factory.mktemp("mixed")
    torch.manual_seed(0)
    net = Mixed()
    job = {
        "model": export(net, folder / "resnet50.onnx"),  # The zoo has this name too.
        "data_dir": write_data_set(folder / "data", 40, 10, side=12, channels=3),
        "batch_size": 4,
        "global_batch_size": 12,
        "num_batches": 6,
        "deterministic": True,
    }
    train(job | {"train_dir": folder / "run"})
    return net, job, folder / "run"


def test_every_local_launcher_gives_the_same_bytes(mixed, tmp_path):
    _, job, alone = mixed
    log = train(job | {"train_dir": tmp_path / "mpi"}, mpirun(2)).stderr
    assert log.count("no dropout") == 1
    train(job | {"train_dir": tmp_path / "local", "local_workers": 3, "num_ps": 1})
    with by_hand(job | {"train_dir": tmp_path / "hand", "worker_hosts": addresses(2)}) as roles:
        assert [role.wait() for role in roles] == [0, 0]
    assert {weights(tmp_path / name) for name in ("mpi", "local", "hand")} == {weights(alone)}


@pytest.mark.long
def test_ssh_and_slurm_give_the_same_bytes(mixed, cluster, leaves_nothing_running):
    _, job, alone = mixed
    folder = cluster.new_folder()
    shutil.copy(job["model"], folder)
    shutil.copytree(job["data_dir"], folder / "data").chmod(0o755)
    job = job | {"model": job["model"].name, "data_dir": "data"}
    cluster.train(job | {"hosts": "n1,n2", "train_dir": "ssh"}, cluster.on(folder=folder))
    cluster.train(job | {"train_dir": "slurm"}, [*cluster.on(folder=folder), "srun", "--nodes=2"])
    assert weights(folder / "ssh") == weights(folder / "slurm") == weights(alone)


def test_a_run_resumes_with_or_without_the_file(mixed, tmp_path):
    _, job, alone = mixed
    job = job | {"model": shutil.copy(job["model"], tmp_path), "train_dir": tmp_path / "run"}
    train(job | {"num_batches": 2})
    train(job | {"num_batches": 4})
    (tmp_path / "resnet50.onnx").unlink()
    train({"train_dir": tmp_path / "run", "data_dir": job["data_dir"], "num_batches": 6})
    assert weights(tmp_path / "run") == weights(alone)


def test_validation_predict_and_export_agree_with_the_module(mixed, tmp_path):
    net, job, run = mixed
    trained = copy.deepcopy(net).eval()
    trained.load_state_dict(load_file(run / "model.safetensors"))
    data = write_data_set(tmp_path / "data", 10, 10, side=16, channels=3)
    images, labels = oracle.inputs(run / "model.safetensors", data, "t10k")
    pixels = read_split(data, "t10k")[0]
    with torch.no_grad():
        before, after = (module.eval()(images.float()) for module in (copy.deepcopy(net), trained))

    # A train folder takes priority over the weights in the ONNX file.
    for flags, logits in (({"train_dir": run}, after), ({}, before)):
        output = train({"model": job["model"], "data_dir": data, "eval": True} | flags).stdout
        top5 = (logits.topk(5).indices == labels[:, None]).sum().item() / len(labels)
        assert f"Accuracy @ 5 = {top5:.4f}" in output
        assert str(flags.get("train_dir", job["model"])) in output

    torchvision.io.write_png(torch.from_numpy(pixels[0]).permute(2, 0, 1), tmp_path / "0.png")
    for source, logits in (
        (run, after),
        (run / "model.safetensors", after),
        (job["model"], before),
    ):
        line = trainerd("predict", source, tmp_path / "0.png", "--format=logits").stdout
        ours = torch.tensor(json.loads(line)["logits"])
        torch.testing.assert_close(ours, logits[0], rtol=1e-3, atol=1e-4)

    trainerd("export", run, tmp_path / "again.onnx")
    (ours,) = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(
        ["logits"], {"images": pixels}
    )
    torch.testing.assert_close(torch.from_numpy(ours), after, rtol=1e-3, atol=1e-4)


def test_two_heads_fix_the_number_of_classes(tmp_path):
    net = Around(lambda _, x: x.relu())
    net.other = nn.Linear(3, CLASSES)
    net.register_forward_hook(
        lambda net, images, logits: logits + net.other(images[0].mean((2, 3)))
    )
    log, saved = step_of(export(net, tmp_path / "net.onnx"))
    assert f"it trains only with {CLASSES} classes" in log
    assert trainerd("models", tmp_path / "net.onnx").stdout.splitlines()[1].split()[2] == str(
        CLASSES
    )
    trainerd("export", tmp_path / "net.onnx", tmp_path / "start.safetensors")
    trainerd("export", saved, tmp_path / "again.onnx")


def test_other_weights_other_classes_and_freezing(tmp_path):
    path = export(Arrangements(), tmp_path / "net.onnx")
    start = oracle.tensors(Arrangements())
    save_file(start, tmp_path / "start.safetensors")
    flags = {"init_weights": tmp_path / "start.safetensors", "num_classes": 13, "freeze": "pool"}
    ours = load_file(step_of(path, **flags)[1])
    changed = {name for name in start if not torch.equal(ours[name], start[name])}
    assert changed == {"project", "head.weight", "head.bias"}
    assert ours["head.weight"].shape == (13, 12)


def test_split_transposed_and_idle_tensors_survive_a_checkpoint_and_an_export(tmp_path):
    net = Arrangements()
    _, saved = step_of(export(net, tmp_path / "net.onnx"), layer_decay=0.5)
    trainerd("export", saved.parent, tmp_path / "again.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "again.safetensors"), load_file(saved))

    trainerd("export", saved, tmp_path / "again.onnx")
    pixels, _ = read_split(tmp_path / "data", "train")
    (ours,) = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(
        ["logits"], {"images": pixels}
    )
    net.load_state_dict(load_file(saved))
    theirs = net.eval()(oracle.inputs(saved, tmp_path / "data", "train")[0].float())
    torch.testing.assert_close(torch.from_numpy(ours), theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "members", "message"),
    [
        (
            lambda net, x: net.act(x),
            {"act": nn.ELU()},
            "node '/act/Elu' (Elu): trainerd has no op Elu",
        ),
        (lambda _, x: x - x.mean(0), {}, "(ReduceMean): it mixes the samples"),
        (lambda _, x: x.softmax(1), {}, "(Softmax): trainerd has this op only within attention"),
        (lambda _, x: x @ x, {}, "it reads a product of two activations"),
        (lambda _, x: x / x.sigmoid(), {}, "to be a constant here, but it depends on the images"),
        (lambda net, x: net.again(net.again(x)), {"again": nn.Conv2d(8, 8, 1)}, "again.weight"),
        (lambda net, x: net.norm(x), {"norm": nn.LayerNorm(16, bias=False)}, "a weight and a bias"),
    ],
)
def test_what_trainerd_cannot_train_is_refused_with_its_node(tmp_path, function, members, message):
    path = export(Around(function, **members), tmp_path / "net.onnx")
    error = refusal_of(f"--model={path}")
    assert message in error and str(path) in error
