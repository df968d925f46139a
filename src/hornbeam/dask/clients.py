"""Which Dask client to use."""

from typing import Any

from distributed import Client, get_client

from hornbeam.errors import ClusterError, ParameterError


def checked_client(client: Any) -> Client:
    if not isinstance(client, Client):
        raise ParameterError(
            f"the first argument must be a dask.distributed.Client, not a {type(client).__name__}"
        )
    if client.asynchronous:
        raise ParameterError("an asynchronous Client cannot be used: connect an ordinary one")
    return client


def current_client() -> Client:
    try:
        client = get_client()
    except ValueError:
        raise ClusterError(
            "X is a Dask collection, which needs a cluster: start one with "
            "dask.distributed.Client(), or call X.compute() to work in memory"
        ) from None
    return checked_client(client)
