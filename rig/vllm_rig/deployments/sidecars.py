"""Two engines with a sidecar each, behind a load balancer. tests/accuracy/fleet-vs-truth.mjs scores its runs."""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ..deployment import Deployment, Engine
from ..scenarios import Call, Events, arrivals, chat, one_slow_replica, preempting, text

if TYPE_CHECKING:
    from ..run import Stage

# What the chat template adds to each message, and to the end of a prompt.
MESSAGE_TOKENS = 5
OPENING_TOKENS = 3


def _turns(rng: random.Random, agents: int = 8, apart_seconds: float = 1.2) -> Iterator[tuple[int, Call]]:
    """Agents share a system prompt, and each turn adds an answer and a tool result, of which a few are long."""
    system_tokens = rng.randint(500, 1_500)
    system = text(rng, system_tokens)
    for agent in range(agents):
        messages, tokens = [{"role": "system", "content": system}], system_tokens + MESSAGE_TOKENS
        at, served = agent * apart_seconds, tokens if agent else 0
        for turn in range(7):
            sizes = {"assistant": rng.randint(20, 80)} if turn else {}
            sizes["user"] = min(2_500, round(rng.lognormvariate(6, 0.8)))
            messages = [*messages, *({"role": role, "content": text(rng, size)} for role, size in sizes.items())]
            tokens += sum(sizes.values()) + MESSAGE_TOKENS * len(sizes)
            yield agent, Call(at, "", 15, "", served, "other_replica", extra={"messages": messages})
            at, served = at + rng.uniform(3, 4.5), tokens + OPENING_TOKENS


def _sticky(turns: Iterator[tuple[int, Call]]) -> Events:
    return (replace(call, headers={"x-session": str(agent)}) for agent, call in turns)


def scattered_histories(rng: random.Random) -> Events:
    """Growing histories, and round-robin routing."""
    return (call for _, call in _turns(rng))


def sticky_histories(rng: random.Random) -> Events:
    """The same, with each agent on one replica."""
    return _sticky(_turns(rng))


def many_scattered_histories(rng: random.Random) -> Events:
    """Three times as many agents, and round-robin routing."""
    return (call for _, call in _turns(rng, agents=24, apart_seconds=3))


def many_sticky_histories(rng: random.Random) -> Events:
    """As many, each on one replica. The system prompt, which each replica must compute once, then counts for less."""
    return _sticky(_turns(rng, agents=24, apart_seconds=3))


def leaving(rng: random.Random) -> Events:
    """Some clients leave in the middle of a long answer."""
    yield from chat(rng, 16, rate=3)
    for at in arrivals(rng, 1.2, 2, 10):
        yield Call(at, text(rng, rng.randint(80, 600)), 2_000, leave_after_chunks=rng.randint(100, 300))


def preempting_on_one(rng: random.Random) -> Events:
    """One replica runs out of KV blocks in mid-answer."""
    return (replace(call, headers={"x-session": "0"}) for call in preempting(rng) if isinstance(call, Call))


async def front(stage: "Stage") -> str:
    from ..router import balancer  # its HTTP library is slow to import

    flags = ["--fleet-key", "the rig's fleet key"]
    sidecars = [await stage.proxy([server], str(index), flags) for index, server in enumerate(stage.servers)]
    return await stage.stack.enter_async_context(balancer(sidecars))


DEPLOYMENT = Deployment(
    [
        scattered_histories,
        sticky_histories,
        many_scattered_histories,
        many_sticky_histories,
        leaving,
        preempting_on_one,
        one_slow_replica,
    ],
    [Engine(), Engine()],
    front,
)
