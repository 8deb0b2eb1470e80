"""The choices of `--deployment`. Each is a module of this package that defines `DEPLOYMENT`."""

from importlib import import_module

from ..deployment import Deployment

NAMES = [
    "dense_ranks",
    "named_ranks",
    "moe_ranks",
    "moe_ports",
    "disaggregated",
    "offload",
    "sidecars",
    "speculation",
    "tenants",
    "waits",
]


def load(name: str) -> Deployment:
    return import_module(f"{__name__}.{name}").DEPLOYMENT
