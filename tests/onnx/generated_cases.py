"""Seeded random models, large enough to reach the fast kernels, with ONNX Runtime's results.

Usage: python generated_cases.py FOLDER [ROUNDS]
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from case_file import CaseFile, Feed, runtime_outputs
from onnx import helper, numpy_helper

random = np.random.default_rng(1)


def pick(*choices: Any) -> Any:
    return choices[random.integers(len(choices))]


def between(least: int, most: int, size: int | None = None) -> Any:
    return np.asarray(random.integers(least, most + 1, size)).tolist()


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape).astype("f4")


def whole(kind: str, *shape: int) -> np.ndarray:
    return random.integers(np.iinfo(kind).min, np.iinfo(kind).max + 1, shape).astype(kind)


class Builder:
    """An array that is given to a node becomes a weight."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.feed: Feed = {}
        self.check = "norm_within(2e-5)"

    def input(self, value: np.ndarray) -> str:
        self.feed[name := f"x{len(self.feed)}"] = value
        return name

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        output = f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.name(x) for x in inputs], [output], **attributes))
        return output

    def model(self, output: str) -> onnx.ModelProto:
        kind = helper.np_dtype_to_tensor_dtype
        inputs = [helper.make_tensor_value_info(name, kind(x.dtype), x.shape) for name, x in self.feed.items()]
        graph = helper.make_graph(self.nodes, "case", inputs, [onnx.ValueInfoProto(name=output)], self.weights)
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("ai.onnx.ml", 3)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def gelu(net: Builder, x: str) -> str:
    """In each order that exporters use, and sometimes with a number that makes it another function."""
    half, root, one = (np.float32(pick(value, value, value, 0.9)) for value in (0.5, 2**0.5, 1))
    gate = net("Add", net("Erf", pick(net("Div", x, root), net("Mul", 1 / root, x))), one)
    first, second, third = random.permutation([x, gate, net.name(half)]).tolist()
    return net("Mul", net("Mul", first, second), third)


def ending(net: Builder, y: str) -> str:
    """Some of what may be fused with a kernel."""
    if pick(False, True):
        y = net("Add", y, net.input(normal(*runtime_outputs(net.model(y), net.feed)[0].shape)))
    return pick(
        lambda: y,
        lambda: net("Relu", y),
        lambda: net("Clip", y, np.float32(-1), np.float32(6)),
        lambda: net("Mul", y, net("Sigmoid", y)),
        lambda: net("Add", net("Relu", y), y),
        lambda: gelu(net, y),
    )()


def window(sizes: list[int], plain: bool = False) -> dict[str, list[int]]:
    steps = [[1 if plain else pick(1, 1, 2, 3) for _ in sizes] for _ in range(2)]
    pads = [between(0, size - 1) for size in 2 * sizes]
    return {"kernel_shape": sizes, "strides": steps[0], "dilations": steps[1], "pads": pads}


def images(channels: int, attributes: dict[str, list[int]], most: int = 12) -> tuple[int, ...]:
    spans = [(size - 1) * step + 1 for size, step in zip(attributes["kernel_shape"], attributes["dilations"])]
    return pick(1, 1, 3), channels, *(span + between(0, most) for span in spans)


def convolution(net: Builder) -> str:
    groups, channels, filters = pick(
        (1, between(1, 40), between(1, 150)), (between(2, 70), 1, pick(1, 1, 2)), (3, between(2, 9), between(1, 20)), (1, 600, 40)
    )
    attributes = window(between(1, 3, pick(1, 2, 2, 2, 3) if channels < 99 else 2))
    x = net.input(normal(*images(groups * channels, attributes, 8)))
    kernel = normal(groups * filters, channels, *attributes["kernel_shape"]) / channels**0.5
    y = net("Conv", x, pick(lambda w: w, lambda w: w, net.input)(kernel), pick("", normal(groups * filters)), group=groups, **attributes)
    if pick(False, True):
        y = net("BatchNormalization", y, *normal(3, groups * filters), np.exp(normal(groups * filters)))
    return ending(net, y)


def winograd(net: Builder) -> str:
    attributes = window(pick([3, 3], [3, 3], [3, 3], [5, 5], [1, 7], [7, 1], [1, 3], [3, 1], [5, 3]), plain=True)
    channels, filters = between(16, 70), between(16, 140)
    x = net.input(normal(*images(channels, attributes, 25)))
    return ending(net, net("Conv", x, normal(filters, channels, *attributes["kernel_shape"]) / 20, pick("", normal(filters)), **attributes))


def transposed(net: Builder) -> str:
    attributes = window(between(2, 4, 2)) | {"pads": between(0, 1, 2) + [0, 0], "group": pick(1, 2)}
    return net("ConvTranspose", net.input(normal(2, 6, 5, 7)), normal(6, 9, *attributes["kernel_shape"]), **attributes)


def pooling(net: Builder) -> str:
    attributes = window(between(1, 3, pick(1, 2, 2, 3))) | {"ceil_mode": pick(0, 1)}
    attributes["dilations"] = [1] * len(attributes["strides"])
    x = net.input(normal(*images(between(1, 70), attributes)))
    return ending(net, net(pick("MaxPool", "AveragePool"), x, **attributes))


def product(net: Builder) -> str:
    depth, columns = pick(between(1, 90), 2100), pick(between(1, 40), 300)
    x = net.input(normal(*pick((), (2,)), pick(1, between(2, 60), 400 if depth < 99 else 7), depth))
    y = net("MatMul", x, normal(depth, columns) / depth**0.5)
    return ending(net, pick(y, net("Add", normal(columns), y)))


def integer_product(net: Builder) -> str:
    net.check = "norm_within(0)"
    if pick(False, True):
        depth = pick(between(1, 60), 1500)
        return net("MatMulInteger", net.input(whole("u1", 9, depth)), whole("u1", depth, 70), whole("u1"), whole("u1"))
    attributes = window([3, 3])
    channels = pick(5, 16, 40)
    return net("ConvInteger", net.input(whole("u1", *images(channels, attributes))), whole("u1", 20, channels, 3, 3), whole("u1"), **attributes)


def quantised(net: Builder) -> str:
    """A result may fall on either side of a tie."""
    net.check = "norm_within(1e-3)"
    attributes = window([3, 3])
    groups, channels = pick((1, 3), (1, 32), (2, 8), (24, 1))
    x = net.input(whole("u1", *images(groups * channels, attributes))), np.float32(0.02), np.uint8(120)
    kernel = whole("i1", 24, channels, 3, 3) // 2, np.exp(normal(24) / 4) / 500, np.zeros(24, "i1")
    result = np.float32(0.05), np.uint8(100)
    if pick(False, True):
        return net("QLinearConv", *x, *kernel, *result, whole("i2", 24).astype("i4"), group=groups, **attributes)
    y = net("Conv", net("DequantizeLinear", *x), net("DequantizeLinear", *kernel, axis=0), normal(24), group=groups, **attributes)
    y = net("DequantizeLinear", net("QuantizeLinear", net("Flatten", net("GlobalMaxPool", y)), *result), *result)
    return net("Gemm", y, net("DequantizeLinear", whole("i1", 10, 24), np.exp(normal(10)), axis=0), normal(10), transB=1)


def forest(net: Builder) -> str:
    """Thresholds and features share a few values, so that ties are common."""
    nodes, votes = [], []
    for tree in range(between(1, 30)):
        size = 1
        for node in range(99):
            leaf = size > 60 or random.random() < 0.35
            test = "LEAF" if leaf else "BRANCH_" + pick("LEQ", "LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
            nodes.append((tree, node, test, between(0, 4), between(-3, 3) / 2, size, size + 1, between(0, 1)))
            votes += [(tree, node, target, random.random()) for target in range(2) if leaf]
            size += 0 if leaf else 2
            if node + 1 == size:
                break
    fields = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true".split()
    attributes = {f"nodes_{name}": column for name, column in zip(fields, zip(*nodes))}
    attributes |= {f"target_{name}": column for name, column in zip("treeids nodeids ids weights".split(), zip(*votes))}
    x = random.choice([*np.arange(-8, 9) / 4, np.nan, np.inf, -np.inf], (pick(1, 13, 700), 5)).astype("f4")
    combination = pick("SUM", "SUM", "AVERAGE", "MIN", "MAX")
    return net("TreeEnsembleRegressor", net.input(x), domain="ai.onnx.ml", n_targets=2, aggregate_function=combination, **attributes)


KINDS: list[Callable[[Builder], str]] = [
    *(convolution, convolution, winograd, transposed, pooling, product, integer_product, quantised, forest)
]

if __name__ == "__main__":
    with CaseFile(Path(sys.argv[1])) as cases:
        for number, build in enumerate(KINDS * int(sys.argv[2] if sys.argv[2:] else 30)):
            builder = Builder()
            model = builder.model(build(builder))
            cases.add(f"{build.__name__}_{number}", model, builder.feed, runtime_outputs(model, builder.feed), builder.check)
