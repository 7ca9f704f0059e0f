"""The models of workloads.txt in PyTorch. Images and signals have their channels first."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "linear": nn.Identity}


@dataclass
class Workload:
    rows: int
    batch: int
    classes: int
    shape: list[int]
    layers: list[list[str]]

    def arrange(self, x: Tensor) -> Tensor:
        """Samples in kiln's axis order become what the first layer runs fastest on."""
        if self.layers[0][0] != "conv":
            return x
        return x.movedim(-1, 1) if x.dim() == 4 else x.movedim(-1, 1).contiguous()

    def random_inputs(self, rows: int) -> Tensor:
        if self.layers[0][0] == "embedding":
            return torch.randint(int(self.layers[0][1]), (rows, *self.shape))
        return self.arrange(torch.randn(rows, *self.shape))


def read_workloads() -> dict[str, Workload]:
    lines = (Path(__file__).parent / "workloads.txt").read_text().splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")][1:]
    return {
        name: Workload(
            int(n), int(batch), int(classes), [int(size) for size in shape.split("x")],
            [layer.split(":") for layer in layers.split(",")],
        )
        for name, _, _, n, batch, classes, shape, layers in rows
    }


class Recurrent(nn.Module):
    def __init__(self, kind: str, features: int, units: int, sequences: bool) -> None:
        super().__init__()
        self.cell = (nn.LSTM if kind == "lstm" else nn.GRU)(features, units, batch_first=True)
        self.sequences = sequences

    def forward(self, x: Tensor) -> Tensor:
        states = self.cell(x)[0]
        return states if self.sequences else states[:, -1]


class Mean(nn.Module):
    def __init__(self, axes: tuple[int, ...]) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1) if x.dim() == 4 else x.mean(self.axes)


class Position(nn.Module):
    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()

        def normed(inputs: int, size: int, step: int) -> nn.Module:
            conv = nn.Conv2d(inputs, filters, size, step, size // 2, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(filters))

        self.inner = nn.Sequential(normed(channels, 3, stride), nn.ReLU(True), normed(filters, 3, 1))
        self.shortcut = nn.Identity() if stride == 1 else normed(channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.inner(x) + self.shortcut(x))


def make_layer(name: str, args: list[str], x: Tensor, channels_first: bool) -> nn.Module:
    match name:
        case "dense":
            return nn.Sequential(nn.Linear(x.shape[-1], int(args[0])), ACTIVATIONS[args[1]]())
        case "conv":
            filters, size, stride = map(int, args[:3])
            padding = size // 2 if args[3] == "same" else 0
            conv = (nn.Conv2d if x.dim() == 4 else nn.Conv1d)(x.shape[1], filters, size, stride, padding)
            return nn.Sequential(conv, ACTIVATIONS[args[4]]())
        case "lstm" | "gru":
            return Recurrent(name, x.shape[-1], int(args[0]), len(args) > 1)
        case "embedding":
            return nn.Embedding(int(args[0]), int(args[1]))
        case "position":
            return Position(x.shape[1:])
        case "dropout":
            return nn.Dropout(float(args[0]))
        case "norm":
            return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
        case "mean":
            return Mean((2,) if channels_first else (1,))
        case "residual":
            return Residual(x.shape[1], int(args[0]), int(args[1]))
        case "block":
            return nn.TransformerEncoderLayer(
                x.shape[-1], int(args[0]), int(args[1]), 0.0, "gelu", batch_first=True, norm_first=True
            )
    return {"pool": nn.MaxPool2d(2), "relu": nn.ReLU(), "flatten": nn.Flatten()}[name]


def make_model(workload: Workload) -> nn.Module:
    x = workload.random_inputs(2)
    model = nn.Sequential()
    for name, *args in [*workload.layers, ["dense", str(workload.classes), "linear"]]:
        model.append(make_layer(name, args, x, workload.layers[0][0] == "conv"))
        x = model[-1](x)
    return model.to(memory_format=torch.channels_last)
