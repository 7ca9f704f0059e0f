"""Lists the standard's own cases, as published and with all inputs but the first as weights.

Usage: python standard_cases.py FOLDER
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from case_file import CaseFile, Feed
from onnx import numpy_helper

# Training, decoding image files, and results that depend on NumPy's generator.
LEFT_OUT = tuple(
    f"test_{name}"
    for name in ("adagrad", "adam", "momentum", "nesterov", "gradient", "training_dropout", "bernoulli", "image_decoder")
)


def read_value(path: Path, kind: onnx.TypeProto) -> Any:
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def with_weights(model: onnx.ModelProto, weights: Feed) -> onnx.ModelProto:
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def add_case(cases: CaseFile, folder: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    if any(entry.domain == "" and entry.version < 7 for entry in model.opset_import):
        return
    data = folder / "test_data_set_0"
    stored = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in stored]
    feed = {port.name: read_value(data / f"input_{i}.pb", port.type) for i, port in enumerate(ports)}
    outputs = [read_value(data / f"output_{i}.pb", port.type) for i, port in enumerate(model.graph.output)]
    if re.match(r"test_qlinearmatmul_.D_int8", folder.name):
        # These published results wrapped around. The standard's text, and ONNX Runtime, saturate.
        outputs = [np.where(np.isin(outputs[0], (20, 116, 117, 119, 120)), -128, outputs[0])]
    check = "each_within(2e-3, 1e-5)"
    cases.add(folder.name, model, feed, outputs, check)
    weights = {name: value for name, value in list(feed.items())[1:] if isinstance(value, np.ndarray)}
    if weights:
        rest = {name: value for name, value in feed.items() if name not in weights}
        cases.add(f"{folder.name}_with_weights", with_weights(model, weights), rest, outputs, check)


if __name__ == "__main__":
    published = Path(onnx.__file__).parent / "backend/test/data"
    with CaseFile(Path(sys.argv[1])) as file:
        for case in sorted([*published.glob("node/*"), *published.glob("simple/*")]):
            if not case.name.startswith(LEFT_OUT) and (case / "test_data_set_0").is_dir():
                add_case(file, case)
