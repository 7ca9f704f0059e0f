"""Writes ONNX models with their inputs and expected outputs, for run-cases.R."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

onnxruntime.set_default_logger_severity(4)

Feed = dict[str, Any]


def runtime_outputs(model: onnx.ModelProto | Path, feed: Feed) -> list[Any]:
    """With no graph optimisation, which changes the arithmetic of quantised models."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, feed)


class CaseFile:
    """`cases.txt` has an R expression for each case, whose numbers lie in `numbers.f64`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.lines = (folder / "cases.txt").open("w", encoding="utf-8")
        self.numbers = (folder / "numbers.f64").open("wb")

    def __enter__(self) -> "CaseFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.lines.close()
        self.numbers.close()

    def expression(self, value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = np.array([list(row.values()) for row in value])
        if isinstance(value, list):
            return f"list({', '.join(map(self.expression, value))})"
        value = np.asarray(value)
        shape = f"c({', '.join(map(str, value.shape))})"
        if value.dtype.kind in "OU":
            words = (json.dumps(word, ensure_ascii=False) for word in value.ravel("F"))
            return f"shaped(as.character(c({', '.join(words)})), {shape})"
        start = self.numbers.tell() // 8
        self.numbers.write(value.astype("<f8").tobytes("F"))
        return f"numbers({start}, {shape})"

    def add(self, name: str, model: onnx.ModelProto | Path, feed: Feed, outputs: list[Any], check: str) -> None:
        """`check` calls one of the comparisons in run-cases.R."""
        path = model if isinstance(model, Path) else self.folder / f"{name}.onnx"
        if not isinstance(model, Path):
            onnx.save(model, path)
        inputs = ", ".join(f"`{key}` = {self.expression(value)}" for key, value in feed.items())
        print(
            f"list(name = {json.dumps(name)}, path = {json.dumps(str(path))}, inputs = list({inputs}), "
            f"outputs = {self.expression(list(outputs))}, agrees = {check})",
            file=self.lines,
        )
