"""Prints PyTorch's samples a second, with data resident, fused Adam and no data loader.

Usage: python peer.py fit|predict THREADS EPOCHS WORKLOAD
"""

import sys
import time

import torch
from torch import nn

from workloads import Workload, make_model, read_workloads


def fit_rate(workload: Workload, epochs: int) -> float:
    x, y = workload.random_inputs(workload.rows), torch.randint(workload.classes, (workload.rows,))
    model = make_model(workload)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(rows: torch.Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()

    for _ in range(3):
        step(torch.arange(workload.batch))
    started = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(workload.rows).split(workload.batch):
            step(rows)
    return workload.rows * epochs / (time.perf_counter() - started)


@torch.inference_mode()
def predict_rate(workload: Workload, repeats: int) -> float:
    """At the best of several batch sizes."""
    x, model = workload.random_inputs(workload.rows), make_model(workload).eval()

    def seconds(batch: int) -> float:
        started = time.perf_counter()
        torch.cat([model(part).softmax(1) for part in x.split(batch)])
        return time.perf_counter() - started

    best = min((64, 256, 1024, 4096), key=lambda batch: min(seconds(batch), seconds(batch)))
    return workload.rows * repeats / sum(seconds(best) for _ in range(repeats))


if __name__ == "__main__":
    task, threads, epochs, name = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    print((fit_rate if task == "fit" else predict_rate)(read_workloads()[name], int(epochs)))
