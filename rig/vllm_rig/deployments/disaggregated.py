"""A prefill and a decode engine behind a router, with a proxy before each of the three."""

import random
from dataclasses import replace
from typing import TYPE_CHECKING

from ..deployment import Deployment
from ..scenarios import CALM_SECONDS, Call, Events, arrivals, chat, full_kv_cache, full_slots, text
from .transfers import engine_with, link

if TYPE_CHECKING:
    from ..run import Stage


def busy_prefill(rng: random.Random) -> Events:
    """Documents hold up chats on the prefill engine, and a long system prompt changes at its top."""
    yield from chat(rng, CALM_SECONDS + 24)
    for at in range(CALM_SECONDS, CALM_SECONDS + 24, 4):
        yield Call(at + rng.uniform(0, 1), text(rng, rng.randint(7_000, 16_000)), 20)
    system = text(rng, 7_000)
    for index, at in enumerate(range(CALM_SECONDS - 4, CALM_SECONDS + 24, 4)):
        stamp = f"The time is 12:00:{at}. "
        yield Call(at + rng.uniform(2, 3), text(rng, 60), 20, stamp + system, 7_000 if index else 0, "changed")


def slow_link(rng: random.Random) -> Events:
    """The link between the engines falls from 100 Gbit/s to 4, as when RDMA gives way to TCP."""
    documents = [
        Call(at, text(rng, rng.randint(1_500, 3_500)), rng.randint(15, 70))
        for at in arrivals(rng, 0.8, 0, CALM_SECONDS + 18)
    ]
    for call in [*chat(rng, CALM_SECONDS + 18, rate=2), *documents]:
        yield replace(call, extra=link(0.5e9)) if isinstance(call, Call) and call.at > CALM_SECONDS else call


async def front(stage: "Stage") -> str:
    from ..router import router  # its HTTP library is slow to import

    prefill, decode = stage.servers
    legs = await stage.proxy([prefill], "prefill"), await stage.proxy([decode], "decode")
    return await stage.proxy([await stage.stack.enter_async_context(router(*legs))])


DEPLOYMENT = Deployment(
    [busy_prefill, slow_link, full_slots, full_kv_cache],
    [engine_with("PullConnector", "kv_producer"), engine_with("PullConnector", "kv_consumer")],
    front,
)
