"""Classify images on a Dask cluster: `python -m samples.cluster`. This needs the extra `dask`.

The scripted module goes to the workers as it is. To use more machines, give `Client` the address
of their scheduler; they need `recursive` installed, but not this source.
"""

import sys
from typing import Any

import dask.array
import numpy as np
from distributed import Client, LocalCluster

import recursive
from samples.digits import DigitClassifier

BATCH = 256


def local_cluster() -> Any:
    """Two processes on loopback. With no dashboard the scheduler still needs a port for HTTP."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def by_futures(client: Any, fast: Any, images: np.ndarray) -> np.ndarray:
    batches = [images[start : start + BATCH] for start in range(0, len(images), BATCH)]
    return np.concatenate(client.gather(client.map(fast, batches)))


def by_blocks(client: Any, fast: Any, images: np.ndarray) -> np.ndarray:
    blocks = dask.array.from_array(images, chunks=(BATCH, 8, 8))
    lazy = blocks.map_blocks(
        fast, drop_axis=2, chunks=(blocks.chunks[0], 10), meta=np.empty((0, 0), np.float32)
    )
    probabilities: np.ndarray = client.compute(lazy).result()
    return probabilities


def main() -> int:
    rng = np.random.default_rng(0)
    model, images = DigitClassifier(rng), rng.random((16 * BATCH, 8, 8), np.float32)
    fast, expected = recursive.script(model), model.forward(images)
    errors = []
    with local_cluster() as cluster, Client(cluster) as client:
        for name, classify in (("client.map", by_futures), ("map_blocks", by_blocks)):
            errors.append(np.abs(classify(client, fast, images) - expected).max())
            print(f"{name}: {len(images)} images, largest difference from NumPy {errors[-1]:.1e}")
    return 0 if np.max(errors) < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
