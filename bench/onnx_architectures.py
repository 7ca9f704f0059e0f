"""Exports small versions of real architectures, and records what ONNX Runtime gives for them.

Usage: python bench/onnx_architectures.py FOLDER [NAME...]; Rscript tests/onnx/run-cases.R FOLDER
It needs PyTorch, torchvision, transformers, timm and onnxscript. Weights are seeded, and both of
PyTorch's exporters are used.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[1] / "tests/onnx"))
from case_file import CaseFile, runtime_outputs  # noqa: E402

Example = tuple[nn.Module, tuple[Tensor, ...]]


class Forward(nn.Module):
    """Some modules, and a function of them and the inputs."""

    def __init__(self, function: Callable[..., object], *parts: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*self.parts, *inputs)


def calibrated(model: nn.Module, *shape: int) -> Example:
    """One pass sets the statistics, and no weight stays zero, so that every layer matters."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        # onnxscript 0.5 gives one name to the biases that it makes for convolutions of one input.
        if isinstance(module, nn.Conv2d) and module.bias is None:
            module.bias = nn.Parameter(torch.zeros(module.out_channels))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.abs().max() < 1e-3:
                weight.normal_(std=0.1)
        model(torch.randn(8, *shape))
    return model, (torch.randn(2, *shape),)


def classifier(name: str, side: int = 96, **options: object) -> Callable[[], Example]:
    return lambda: calibrated(torchvision.models.get_model(name, num_classes=10, **options), 3, side, side)


def from_timm(name: str, side: int, **options: object) -> Callable[[], Example]:
    return lambda: calibrated(timm.create_model(name, num_classes=10, **options), 3, side, side)


def language_model(kind: str) -> Callable[[], Example]:
    def build() -> Example:
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
        config = transformers.AutoConfig.for_model(kind, vocab_size=500, use_cache=False, **sizes)
        model = transformers.AutoModel.from_config(config)
        # The older exporter can't trace the library's own expansion of a mask.
        def hidden(net: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
            seen = (mask[:, None, None, :] > 0).expand(-1, 1, 12, -1)
            if kind == "gpt_neox":
                seen = seen & torch.ones(12, 12).tril().bool()
            return net(ids, attention_mask=torch.where(seen, 0.0, -1e9)).last_hidden_state

        mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
        return Forward(hidden, model), (torch.randint(2, 500, (2, 12)) * mask + 1 - mask, mask)

    return build


def encoder() -> Example:
    layers = [nn.TransformerEncoderLayer(96, 4, 192, activation="gelu", batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers), (torch.randn(2, 20, 96),)


def mnist() -> Example:
    features = [nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 5, padding=2), nn.ReLU()]
    return calibrated(nn.Sequential(*features, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(256, 10), nn.LogSoftmax(1)), 1, 28, 28)


def super_resolution() -> Example:
    layers = [nn.Conv2d(1, 64, 5, padding=2), nn.ReLU(), nn.Conv2d(64, 32, 3, padding=1), nn.ReLU()]
    return calibrated(nn.Sequential(*layers, nn.Conv2d(32, 9, 3, padding=1), nn.PixelShuffle(3)), 1, 40, 40)


def graph_network() -> Example:
    def pass_messages(first: nn.Module, second: nn.Module, x: Tensor, edges: Tensor) -> Tensor:
        for layer in (first, second):
            messages = layer(x)[edges[0]]
            targets = edges[1][:, None].expand_as(messages)
            totals = x.new_zeros(x.shape[0], 16).scatter_add(0, targets, messages)
            degrees = x.new_zeros(x.shape[0]).scatter_add(0, edges[1], torch.ones_like(messages[:, 0]))
            x = torch.relu(totals / degrees.clamp(min=1)[:, None])
        return x

    return Forward(pass_messages, nn.Linear(8, 16), nn.Linear(16, 16)), (torch.randn(30, 8), torch.randint(30, (2, 120)))


def u_net() -> Example:
    def block(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.LeakyReLU())

    def segment(*parts: nn.Module) -> Tensor:
        down, lower, bottom, widen, up, top, x = parts
        first = down(x)
        second = lower(torch.max_pool2d(first, 2))
        y = up(torch.cat([widen(bottom(torch.max_pool2d(second, 2))), second], 1))
        return top(torch.cat([nn.functional.interpolate(y, scale_factor=2, mode="bilinear"), first], 1))

    parts = block(3, 16), block(16, 32), block(32, 64), nn.ConvTranspose2d(64, 32, 2, 2), block(64, 32), block(48, 2)
    return calibrated(Forward(segment, *parts), 3, 48, 48)


def detector() -> Example:
    def detect(backbone: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
        cells = backbone(x)[0].flatten(1).T
        place = torch.arange(cells.shape[0])
        centres = (torch.stack([place % 16, place // 16], 1) + cells[:, :2].sigmoid()) * 4
        boxes = torch.cat([centres - cells[:, 2:4].exp() * 6, centres + cells[:, 2:4].exp() * 6], 1)
        scores, labels = cells[:, 4:].softmax(1).max(1)
        scores, best = scores.topk(100)
        kept = torchvision.ops.nms(boxes[best], scores, 0.4)
        return boxes[best][kept], scores[kept], labels[best][kept]

    backbone = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.SiLU(), nn.Conv2d(16, 7, 3, 2, 1))
    return Forward(detect, backbone), (torch.randn(1, 3, 64, 64),)


def lstm() -> Example:
    parts = nn.Embedding(50, 16), nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True), nn.Linear(48, 3)
    return Forward(lambda embed, cells, head, x: head(cells(embed(x))[0]), *parts), (torch.randint(50, (3, 15)),)


ARCHITECTURES: dict[str, Callable[[], Example]] = {
    **{name: classifier(name) for name in ("squeezenet1_1", "mobilenet_v2", "resnet18", "resnet50")},
    "inception_v3": classifier("inception_v3", 139, aux_logits=False, init_weights=False),
    "googlenet": classifier("googlenet", aux_logits=False, init_weights=False),
    **{kind: language_model(kind) for kind in ("bert", "roberta", "gpt_neox")},
    "cait": from_timm("cait_xxs24_224", 64, img_size=64, depth=2),
    "xcit": from_timm("xcit_nano_12_p16_224", 64, img_size=64, depth=2),
    "botnet": from_timm("botnet26t_256", 128, img_size=128),
    **{build.__name__: build for build in (encoder, mnist, super_resolution, graph_network, u_net, detector, lstm)},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    with CaseFile(folder) as cases:
        for architecture in sys.argv[2:] or ARCHITECTURES:
            torch.manual_seed(0)
            module, examples = ARCHITECTURES[architecture]()
            feed = {f"x{i}": example.numpy() for i, example in enumerate(examples)}
            for exporter in ("script", "dynamo"):
                path = folder / f"{architecture}_{exporter}.onnx"
                dynamo = exporter == "dynamo"
                opset = None if dynamo else 16
                torch.onnx.export(module.eval(), examples, path, input_names=[*feed], dynamo=dynamo, opset_version=opset, verbose=False)
                cases.add(path.stem, path, feed, runtime_outputs(path, feed), "norm_within(1e-4)")
