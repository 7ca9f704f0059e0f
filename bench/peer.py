"""Prints PyTorch's samples a second, with data resident, fused Adam and no data loader.

Usage: python peer.py fit|predict|f32|tf32 THREADS EPOCHS WORKLOAD...
f32 and tf32 fit on the GPU, replaying each step as a CUDA graph unless the variable EAGER is set,
and also print the peak of bytes.
       python peer.py product SIZE      prints cuBLAS's GFLOP/s for square matrices in f32 and f16
"""

import os
import sys
import time
from collections.abc import Callable

import torch
from torch import nn

from workloads import Workload, make_model, read_workloads


def captured(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def fit_rate(workload: Workload, epochs: int, device: str = "cpu") -> float:
    on_gpu = device == "cuda"
    x = workload.random_inputs(workload.rows).to(device)
    y = torch.randint(workload.classes, (workload.rows,), device=device)
    model = make_model(workload).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=on_gpu)
    rows = torch.arange(workload.batch, device=device)

    def eager_step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()

    wait = torch.get_device_module(device).synchronize
    wait()
    step = captured(eager_step) if on_gpu and not os.environ.get("EAGER") else eager_step
    for _ in range(3):
        step()
    wait()
    started = time.perf_counter()
    for _ in range(epochs):
        for chunk in torch.randperm(workload.rows, device=device).split(workload.batch):
            rows.copy_(chunk)
            step()
    wait()
    return workload.rows * epochs / (time.perf_counter() - started)


def report_gpu(workload: Workload, epochs: int, tf32: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    # The search for convolutions takes memory that a fit does not need, so it comes first.
    torch.backends.cudnn.benchmark = True
    fit_rate(workload, 1, "cuda")
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.reset_peak_memory_stats()
    print(fit_rate(workload, epochs, "cuda"), torch.cuda.max_memory_allocated(), sep="\n")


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


def product_gflops(size: int, dtype: torch.dtype) -> float:
    x = torch.randn(size, size, device="cuda", dtype=dtype)
    for _ in range(2):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(20):
            x @ x
        torch.cuda.synchronize()
    return 20 * 2e-9 * size**3 / (time.perf_counter() - started)


if __name__ == "__main__" and sys.argv[1] == "product":
    for dtype in (torch.float32, torch.float16):
        print(product_gflops(int(sys.argv[2]), dtype))
elif __name__ == "__main__":
    task, threads, epochs, *names = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    for name in names:
        if task in ("f32", "tf32"):
            report_gpu(read_workloads()[name], int(epochs), task == "tf32")
        else:
            print((fit_rate if task == "fit" else predict_rate)(read_workloads()[name], int(epochs)))
