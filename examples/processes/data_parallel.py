"""Trains a compiled model with DistributedDataParallel, on two processes of this machine."""

import copy
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

PROCESSES, STEPS = 2, 20


class Model(nn.Module):
    """Inside DistributedDataParallel, torch.compile would pass over a bare nn.Sequential."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.last = nn.Linear(16, 32), nn.Linear(32, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.last(nn.functional.gelu(self.hidden(x)))
        return y


def train(
    forward: Callable[[torch.Tensor], torch.Tensor],
    model: nn.Module,
    x: torch.Tensor,
    y: torch.Tensor,
) -> None:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimiser.zero_grad()
        nn.functional.mse_loss(forward(x), y).backward()
        optimiser.step()


def worker(rank: int, meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=PROCESSES)
    torch.manual_seed(0)
    model = Model()
    eager, x = copy.deepcopy(model), torch.randn(64, 16)
    y = x[:, :4].sum(1, keepdim=True)
    before = nn.functional.mse_loss(model(x), y).item()

    compiled = torch.compile(DistributedDataParallel(model), backend="loopcast")
    train(compiled, model, x[rank::PROCESSES], y[rank::PROCESSES])

    # Gradients are averaged, so each process ends where one that saw all the data would.
    train(eager, eager, x, y)
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    if rank == 0:
        after = nn.functional.mse_loss(model(x), y).item()
        print(f"The loss fell from {before:.2f} to {after:.2f}, with the weights of eager PyTorch")
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    # Each process takes its share of the cores.
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // PROCESSES, 1)))
    with tempfile.TemporaryDirectory() as folder:
        spawn(worker, args=(Path(folder, "meeting").as_uri(),), nprocs=PROCESSES)


if __name__ == "__main__":
    main()
