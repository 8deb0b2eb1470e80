"""The plain engine, shared by tenants who take turns at holding its sequence slots and its KV cache."""

import random
from dataclasses import replace
from typing import TYPE_CHECKING

from ..deployment import Deployment, Engine
from ..scenarios import CALM_SECONDS, TENANT_HEADER, Call, Events, arrivals, chat, text

if TYPE_CHECKING:
    from ..run import Stage


def _of(tenant: str, call: Call) -> Call:
    return replace(call, headers={TENANT_HEADER: tenant})


def _chats(rng: random.Random, end: float) -> Events:
    for call in chat(rng, end):
        yield _of(rng.choice(["ann", "bob", "cy"]), call) if isinstance(call, Call) else call


def flood(rng: random.Random) -> Events:
    """One tenant asks for 32 long answers at once."""
    yield from _chats(rng, CALM_SECONDS + 25)
    for index in range(32):
        yield _of("flood", Call(CALM_SECONDS + index * 0.01, text(rng, rng.randint(40, 160)), 900))


def slot_holders(rng: random.Random) -> Events:
    """Two batch jobs overlap. The first sends fewer requests but has longer answers, and the second does not stream."""
    yield from _chats(rng, CALM_SECONDS + 24)
    for at in arrivals(rng, 6, CALM_SECONDS, CALM_SECONDS + 6):
        yield _of("essays", Call(at, text(rng, rng.randint(40, 160)), rng.randint(250, 350)))
    for at in arrivals(rng, 8, CALM_SECONDS + 4, CALM_SECONDS + 14):
        yield _of("labels", Call(at, text(rng, rng.randint(200, 500)), rng.randint(100, 180), stream=False))


def kv_holders(rng: random.Random) -> Events:
    """Two tenants in turn fill the KV cache. A third has more requests and longer prompts, with one shared prefix."""
    yield from _chats(rng, CALM_SECONDS + 25)
    system = text(rng, 6_000)
    yield _of("agents", Call(2, text(rng, 60), 20, system))
    for at in arrivals(rng, 3, CALM_SECONDS - 3, CALM_SECONDS + 2):
        yield _of("agents", Call(at, text(rng, 60), rng.randint(400, 500), system, 6_000, "evicted"))
    for index in range(18):
        call = Call(CALM_SECONDS + index * 0.7, text(rng, rng.randint(3_500, 5_500)), rng.randint(220, 300))
        yield _of("contracts", call) if index < 9 else _of("reports", replace(call, stream=False))


async def _front(stage: "Stage") -> str:
    return await stage.proxy(stage.servers, flags=["--tenant-header", TENANT_HEADER])


DEPLOYMENT = Deployment([flood, slot_holders, kv_holders], [Engine()], _front)
