"""One engine that keeps evicted KV blocks in a store, and loads them again instead of computing them."""

import random

from ..deployment import Deployment
from ..scenarios import CALM_SECONDS, Call, Events, chat, full_slots, text
from .transfers import engine_with, link

TENANTS = 8  # whose system prompts do not all fit into the KV cache
SYSTEM_TOKENS = 7_000


def slow_store(rng: random.Random) -> Events:
    """More tenants take turns than the KV cache can hold, and their blocks come back from a disk."""
    yield from chat(rng, CALM_SECONDS + 30, rate=1.5)
    yield from _tenants(rng, 27, 1.1e9)
    for at in (CALM_SECONDS + 14, CALM_SECONDS + 23):
        yield Call(at + rng.uniform(0, 2), text(rng, rng.randint(9_000, 14_000)), 20)


def fast_store(rng: random.Random) -> Events:
    """The blocks come back from host memory in no time, and documents are what holds the tenants up."""
    yield from chat(rng, CALM_SECONDS + 24, rate=1.5)
    yield from _tenants(rng, 23, 25e9)
    for at in range(CALM_SECONDS + 7, CALM_SECONDS + 24, 4):
        yield Call(at + rng.uniform(0, 1), text(rng, rng.randint(9_000, 14_000)), 20)


def _tenants(rng: random.Random, turns: int, bytes_per_second: float) -> Events:
    systems = [text(rng, SYSTEM_TOKENS) for _ in range(TENANTS)]
    for index in range(turns):
        reusable = SYSTEM_TOKENS if index >= TENANTS else 0
        at, system = 4 + index * 1.3 + rng.uniform(0, 0.3), systems[index % TENANTS]
        yield Call(at, text(rng, 60), 20, system, reusable, "evicted", extra=link(bytes_per_second))


DEPLOYMENT = Deployment([slow_store, fast_store, full_slots], [engine_with("OffloadConnector", "kv_both")])
