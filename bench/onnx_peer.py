"""Exports the models for onnx.R, and times ONNX Runtime on them, or for a GPU DEVICE, PyTorch.

Usage: python onnx_peer.py export FOLDER MODEL     writes MODEL.onnx, with a dynamic batch
       python onnx_peer.py time FOLDER MODEL THREADS SECONDS
A model is any of torchvision's classifiers, "encoder" (BERT-base's shape, 128 tokens), "tiny" or
"forest", and may end in "_int8". Timing reads input.f32, writes output.f32 and prints seconds.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime


def make_network(path: Path) -> tuple["torch.nn.Module", tuple[int, ...]]:
    import torch
    import torchvision
    from torch import nn

    torch.manual_seed(0)
    if path.stem == "tiny":
        model, shape = (
            nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3), nn.Softmax(1)),
            (4,),
        )
    elif path.stem == "encoder":
        layers = [
            nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
            for _ in range(12)
        ]
        model, shape = nn.Sequential(*layers), (128, 768)
    else:
        options = (
            {"aux_logits": False, "init_weights": False}
            if path.stem in ("inception_v3", "googlenet")
            else {}
        )
        side = 299 if path.stem == "inception_v3" else 224
        model, shape = torchvision.models.get_model(path.stem, **options), (3, side, side)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # One pass then sets the statistics.
        if isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.02)
    with torch.no_grad():
        model(torch.randn(4, *shape))
    return model.eval(), shape


def export_network(path: Path) -> None:
    import torch

    model, shape = make_network(path)
    example = (torch.randn(2, *shape),)
    torch.onnx.export(
        model,
        example,
        path,
        input_names=["x"],
        dynamic_axes={"x": [0]},
        opset_version=17,
        dynamo=False,
    )


def export_forest(path: Path) -> None:
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = np.random.default_rng(0).standard_normal((20000, 30))
    model = xgboost.XGBRegressor(n_estimators=500, max_depth=6).fit(
        x, np.sin(x).sum(1) + x[:, 0] * x[:, 1]
    )
    onnxmltools.save_model(
        onnxmltools.convert_xgboost(model, initial_types=[("x", FloatTensorType([None, 30]))]), path
    )


def export_quantised(path: Path, source: Path) -> None:
    from onnxruntime import quantization

    shape = onnxruntime.InferenceSession(source).get_inputs()[0].shape[1:]
    samples = iter({"x": x} for x in np.random.default_rng(0).standard_normal((4, 1, *shape), "f4"))
    reader = type(
        "Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(samples, None)}
    )()
    quantization.quantize_static(
        source,
        path,
        reader,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


def export(path: Path) -> None:
    if path.exists():
        return
    if path.stem.endswith("_int8"):
        export(source := path.with_stem(path.stem.removesuffix("_int8")))
        return export_quantised(path, source)
    return export_forest(path) if path.stem == "forest" else export_network(path)


def graph_runner(path: Path, x: np.ndarray) -> Callable[[], object]:
    """PyTorch as a CUDA graph, from a host array to a host array."""
    import torch
    from peer import captured

    tf32 = os.environ.get("DTYPE") == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True
    model = make_network(path)[0].to("cuda", memory_format=torch.channels_last)
    torch.set_grad_enabled(False)
    given = torch.from_numpy(x).pin_memory()
    held, results = given.cuda(), []
    replay = captured(lambda: results.append(model(held)))
    return lambda: (held.copy_(given, non_blocking=True), replay(), results[-1].cpu())


def median_seconds(path: Path, threads: int, duration: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    feed = {
        "x": np.fromfile(path.with_name("input.f32"), "f4").reshape(
            -1, *session.get_inputs()[0].shape[1:]
        )
    }
    session.run(None, feed)[0].tofile(path.with_name("output.f32"))
    on_gpu = os.environ.get("DEVICE", "cpu") != "cpu"
    run = graph_runner(path, feed["x"]) if on_gpu else lambda: session.run(None, feed)
    times: list[float] = []
    deadline = time.perf_counter() + duration
    while (started := time.perf_counter()) < deadline or len(times) < 3:
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    verb, folder, name, *rest = sys.argv[1:]
    file = Path(folder) / f"{name}.onnx"
    if verb == "export":
        export(file)
    else:
        print(median_seconds(file, int(rest[0]), float(rest[1])))
