"""Training and prediction on a Dask cluster. `docs/scaling.md` is the guide."""

from hornbeam.dask.partitions import Dataset
from hornbeam.dask.prediction import predict
from hornbeam.dask.training import train

__all__ = ["Dataset", "predict", "train"]
