"""Maps a compiled function over the blocks of a Dask array, on a local cluster of two processes."""

from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import loopcast as lc


# Dask already runs a task on each core, so a call takes one thread.
@lc.jit(threads=1)
def standardise(x: np.ndarray) -> Any:
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


def main() -> None:
    rows = np.random.default_rng(0).normal(3, 2, (2000, 256)).astype(np.float32)
    blocks = da.from_array(rows, chunks=(500, -1))
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard it serves its health over HTTP: on any free port, then.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        # Each worker receives the Python function, and compiles it for its own processor.
        result = blocks.map_blocks(standardise, meta=rows[:0, :0]).compute()
    np.testing.assert_allclose(result, standardise.__wrapped__(rows), atol=1e-5)
    print(f"{blocks.npartitions} blocks agree with NumPy")


if __name__ == "__main__":
    main()
