"""ONNX graphs that no exporter would write: small ones made node by node, and damaged ones."""

import copy
import random
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from torch import nn

from onnx_modules import Around, Arrangements, Mixed, Shuffled, export

FLOAT = onnx.TensorProto.FLOAT


def graph_of(nodes, inputs, outputs, tensors=()):
    def untyped(names):
        return [helper.make_empty_tensor_value_info(name) for name in names]

    return helper.make_graph(nodes, "graph", untyped(inputs), untyped(outputs), tensors)


def classifier(nodes=(), dims=(2, 3, 4, 4), **tensors):
    """The nodes turn "x" into "y", and a dense layer on the mean of "y" gives ten classes."""
    nodes = [
        *(nodes or [node("Relu", ["x"], ["y"])]),
        node("ReduceMean", ["y"], ["mean"], axes=[2, 3], keepdims=0),
        node("Gemm", ["mean", "fc.weight"], ["logits"], transB=1),
    ]
    tensors = {"fc.weight": np.linspace(-1, 1, 30, dtype="f").reshape(10, 3)} | tensors
    initializers = [numpy_helper.from_array(np.array(v), name) for name, v in tensors.items()]
    graph = graph_of(nodes, [], ["logits"], initializers)
    graph.input.append(helper.make_tensor_value_info("x", FLOAT, dims))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def nested(depth):
    """Each level is an If whose branch holds the next."""
    inner = node("Relu", ["x"], ["y"])
    for _ in range(depth):
        other = graph_of([], [], ["x"])
        branch = graph_of([inner], [], ["y"])
        inner = node("If", ["yes"], ["y"], then_branch=branch, else_branch=other)
    return classifier([inner], yes=True)


def looped(passes):
    """Each pass halves "x"."""
    steps = [node("Mul", ["before", "half"], ["after"])]
    half = numpy_helper.from_array(np.float32(0.5), "half")
    body = graph_of(steps, ["pass", "goes_on", "before"], ["goes_on", "after"], [half])
    return classifier([node("Loop", ["passes", "", "x"], ["y"], body=body)], passes=passes)


def with_dynamo_records(model):
    """Adds the list of parameters that the dynamo exporter writes, with one that has no tensor."""
    lines = [f"p_fc_{kind}: PARAMETER target='fc.{kind}'" for kind in ("weight", "bias")]
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    model.graph.metadata_props.add(key=key, value="\n".join(lines))
    last = model.graph.node[-1].metadata_props
    last.add(key="pkg.torch.onnx.fx_node", value="%linear = (args = (%mean, %p_fc_weight))")
    last.add(key="pkg.torch.onnx.name_scopes", value="['', 'fc', 'linear']")
    return model


def exported(net, how="script", side=16):
    with tempfile.TemporaryDirectory() as scratch:
        return onnx.load(export(net, Path(scratch, "net.onnx"), how, side))


def large_models():
    torch.manual_seed(0)
    return [exported(Mixed(width=12), "script, opset 14, dynamic"), exported(Arrangements())]


def small_models():
    """Each has a few dozen nodes at most, so a fuzzer gets through many."""
    torch.manual_seed(0)
    layers = [
        [nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)],
        [nn.ZeroPad2d(1), nn.AvgPool2d(3, 1, 1), nn.Upsample((3, 3), mode="bicubic")],
        [nn.LayerNorm(6), nn.GELU(), nn.Dropout()],
    ]
    nets = [Around(lambda net, x: net.part(x), part=nn.Sequential(*part)) for part in layers]
    return [
        nested(2),
        with_dynamo_records(looped(3)),
        *(exported(net, "script, training", 6) for net in nets),
        exported(nets[-1], "script, opset 14, dynamic", 6),
        *(exported(Shuffled(seed, length=2), "script, folded", 6) for seed in range(16)),
    ]


ODD_NUMBERS = [0, 1, 2, 3, 4, -1, -2, 8, 255, 2**20, 2**31, 2**63 - 1, -(2**63)]


def damage(graph, draw):
    """Changes one op, connection, attribute or constant."""
    target, other = draw.choice(graph.node), draw.choice(graph.node)
    attribute = draw.choice(target.attribute or [onnx.AttributeProto()])
    match draw.randrange(6):
        case 0:
            target.op_type = other.op_type
        case 1 if target.input:
            names = [*other.input, *other.output, ""]
            target.input[draw.randrange(len(target.input))] = draw.choice(names)
        case 2:
            del draw.choice([target.input, target.output, target.attribute, attribute.ints])[-1:]
        case 3:
            target.input.reverse()
        case _ if attribute.HasField("t"):
            values = numpy_helper.to_array(attribute.t).copy()
            if values.size > 0:
                values.flat[draw.randrange(values.size)] = draw.choice(ODD_NUMBERS)
            attribute.t.CopyFrom(numpy_helper.from_array(values))
        case _ if attribute.ints:
            attribute.ints[draw.randrange(len(attribute.ints))] = draw.choice(ODD_NUMBERS)
        case _ if attribute.HasField("i"):
            attribute.i = draw.choice(ODD_NUMBERS)
        case _:
            draw.shuffle(draw.choice(graph.initializer).dims)


def mutants(models, count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        model = copy.deepcopy(draw.choices(models, [len(m.graph.node) for m in models])[0])
        for _ in range(draw.randint(1, 2)):
            damage(model.graph, draw)
        yield model
