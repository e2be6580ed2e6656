"""The training steps of timm's families, against timm's in float64."""

import functools

import pytest
import torch
from timm.layers import DropPath

from jobs import ONE_HOST, ROOT, train
from oracle import TOLERANCE
from timm_steps import MEMBERS, Step, assert_within_tolerance

# Each is the smallest member that has such a gradient.
FAULTS = {
    "vit": [
        "attention queries",
        "attention keys",
        "attention values",
        "token dense weight",
        "token dense bias",
        "token dense input",
        "layer norm weight",
        "layer norm bias",
        "layer norm input",
        "gelu input",
        "parameter weight",
        "resize input",
        "reshape input",
        "slice input",
        "concat input",
        "concat second input",
    ],
    "mobilenet_v3": [
        "depthwise conv weight",
        "depthwise conv input",
        "hard swish input",
        "norm with hard swish input",
        "hard sigmoid input",
        "multiply input",
        "multiply second input",
        "mean input",
    ],
    "convnext": ["depthwise conv bias"],
    "efficientnet": [
        "silu input",
        "sigmoid input",
        "norm with silu input",
        "norm with silu weight",
        "norm with silu bias",
    ],
    "se_resnext": ["grouped conv weight", "grouped conv input"],
}


def with_fault(fault):
    env = ONE_HOST | {"PLANTED_FAULT": fault}
    return functools.partial(train, program=ROOT / "build/tests/faulty_trainerd", env=env)


@pytest.mark.parametrize("member", MEMBERS)
def test_a_step_is_timms_and_is_not_with_a_planted_error_of_3_percent(member):
    step = Step(*MEMBERS[member])
    assert_within_tolerance(step.errors())
    worst = {f: max(step.errors(with_fault(f)).values()) for f in FAULTS.get(member, [])}
    assert {fault: error for fault, error in worst.items() if not error > TOLERANCE} == {}


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "side", "samples"),
    [
        ("vit_small_patch16_224", 224, 2),
        ("deit3_small_patch16_224", 64, 2),
        ("vit_small_patch14_dinov2", 56, 2),
        ("convnext_tiny", 64, 2),
        ("tf_efficientnetv2_s", 64, 8),
        ("mobilenetv3_large_100", 64, 8),
        ("wide_resnet50_2", 64, 4),
    ],
)
def test_a_step_of_a_larger_member_is_timms(model, side, samples):
    assert_within_tolerance(Step(model, side, samples).errors())


def copy_masks(step, ours):
    """Makes timm drop the branches that trainerd dropped, and returns whether each was kept.

    With one sample, a branch was dropped if its last learned tensor did not change.
    """
    kept = []
    for name, layer in step.net.named_modules():
        if not isinstance(layer, DropPath) or layer.drop_prob == 0:
            continue
        block, _, number = name.partition(".drop_path")
        branch = block + {"": ".", "1": ".attn.", "2": ".mlp."}[number]
        names = [n for n, _ in step.net.named_parameters() if n.startswith(branch)]
        last = [n for n in names if not n.startswith(f"{block}.downsample")][-1]
        kept.append(not torch.equal(ours[last], step.before[last]))
        factor = kept[-1] / (1 - layer.drop_prob)
        layer.register_forward_hook(lambda _, inputs, __, factor=factor: inputs[0] * factor)
    return kept


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ("vit_tiny_patch16_224", 32),
        ("convnext_atto", 32),
        ("mobilenetv3_small_100", 128),
        pytest.param("seresnet18", 96, marks=pytest.mark.long),
    ],
)
def test_drop_path_has_timms_places_and_rates(model, side):
    step = Step(model, side, 1, drop_path_rate=0.6)
    ours = step.ours(drop_path_rate=0.6)
    assert set(copy_masks(step, ours)) == {False, True}
    assert_within_tolerance(step.errors_of(ours))
    if model == "convnext_atto":
        faulty = step.errors(with_fault("drop path input"), drop_path_rate=0.6)
        assert max(faulty.values()) > TOLERANCE


@pytest.mark.parametrize(
    ("member", "last", "frozen"),
    [
        ("vit", "blocks.5", ("cls_token", "pos_embed", "patch_embed", *"012345")),
        pytest.param(
            "convnext", "stages.1", ("stem", "stages.0", "stages.1"), marks=pytest.mark.long
        ),
        ("mobilenet_v3", "blocks.2", ("conv_stem", "bn1", *"012")),
    ],
)
def test_frozen_layers_stay_as_they_are_and_the_rest_learns_as_in_timm(member, last, frozen):
    step = Step(*MEMBERS[member])
    prefixes = tuple(f"blocks.{name}." if name.isdigit() else f"{name}." for name in frozen)
    for name, tensor in step.net.named_parameters():
        tensor.requires_grad_(not f"{name}.".startswith(prefixes))
    for name, layer in step.net.named_modules():
        layer.training = not f"{name}.".startswith(prefixes)
    errors = step.errors(freeze=last)
    assert_within_tolerance(errors)
    assert {error for name, error in errors.items() if f"{name}.".startswith(prefixes)} == {0}
