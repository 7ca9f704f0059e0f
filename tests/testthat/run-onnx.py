"""Checks each exported model, and writes what ONNX Runtime gives for the inputs saved beside it."""

import sys

import numpy as np
import onnx
import onnxruntime

for path in sys.argv[1:]:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    feed = {
        port.name: np.fromfile(f"{path}.{i}")
        .reshape(-1, *port.shape[1:])
        .astype("i4" if "int" in port.type else "f4")
        for i, port in enumerate(session.get_inputs())
    }
    np.hstack(session.run(None, feed)).astype("f8").tofile(f"{path}.out")
