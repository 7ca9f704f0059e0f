"""Prints the seconds PyTorch takes for the search in workflows.R, at its better thread count."""

import itertools
import time

import torch
from torch import nn


def search() -> float:
    x = torch.randn(1000, 20)
    y = (x[:, 0] * x[:, 1] > 0).long()
    folds = torch.arange(1000) % 5
    started = time.perf_counter()
    for units, rate, fold in itertools.product((8, 16, 32, 64, 128), (0.001, 0.003, 0.01, 0.03), range(5)):
        train, labels = x[folds != fold], y[folds != fold]
        scaled = (x - train.mean(0)) / train.std(0)
        train = scaled[folds != fold]
        model = nn.Sequential(nn.Linear(20, units), nn.ReLU(), nn.Dropout(0.2), nn.Linear(units, 2))
        optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
        for _ in range(20):
            for rows in torch.randperm(800).split(32):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(train[rows]), labels[rows]).backward()
                optimizer.step()
        with torch.inference_mode():
            (model.eval()(scaled[folds == fold]).argmax(1) == y[folds == fold]).float().mean().item()
    return time.perf_counter() - started


if __name__ == "__main__":
    times = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        times.append(search())
    print(min(times))
