"""Two data-parallel ranks of a dense model behind one port. vLLM picks the rank of each request."""

import random
from dataclasses import replace

from ..deployment import Deployment, Engine
from ..scenarios import Call, Events, Slowdown, arrivals, chat, text

CALM_SECONDS = 4
# By default vLLM starts an API server for each rank, which two cores barely carry. --vllm can ask for that.
FLAGS = ["--data-parallel-size", "2", "--api-server-count", "1"]


def documents(rng: random.Random) -> Events:
    """Documents arrive among chats, often while the other rank computes one too."""
    yield from chat(rng, CALM_SECONDS + 20, rate=6)
    for at in range(CALM_SECONDS, CALM_SECONDS + 18, 3):
        yield Call(at + rng.uniform(0, 2.5), text(rng, rng.randint(7_000, 20_000)), 20)


def half_unstreamed(rng: random.Random) -> Events:
    """The same, but half of the clients do not stream."""
    for call in documents(rng):
        yield replace(call, stream=rng.random() < 0.5) if isinstance(call, Call) else call


def batch_job(rng: random.Random) -> Events:
    """A batch job takes the slots of both ranks, and some chat clients leave before their first token."""
    yield from chat(rng, CALM_SECONDS + 11, rate=2)
    yield from chat(rng, CALM_SECONDS + 11, rate=1, give_up_after=1.5)
    for at in arrivals(rng, 20, CALM_SECONDS, CALM_SECONDS + 5):
        yield Call(at, text(rng, rng.randint(40, 160)), rng.randint(140, 220))


def long_contexts(rng: random.Random) -> Events:
    """Long contexts fill the KV caches while slots are free."""
    yield from chat(rng, CALM_SECONDS + 15, rate=3)
    for index in range(18):
        yield Call(CALM_SECONDS + index * 0.6, text(rng, rng.randint(5_500, 8_000)), rng.randint(200, 260))


def second_questions(rng: random.Random) -> Events:
    """Each document gets two questions, and the second may land on the other rank."""
    yield from chat(rng, CALM_SECONDS + 22, rate=3)
    for index in range(11):
        document = text(rng, 7_000)
        yield Call(CALM_SECONDS + index * 2, text(rng, 60), 20, document)
        yield Call(CALM_SECONDS + index * 2 + 1.2, text(rng, 60), 20, document, 7_000, "other_replica")


def one_slow_rank(rng: random.Random) -> Events:
    """The traffic stays the same, and one rank's GPU slows down."""
    for at in arrivals(rng, 2, 0, 26):
        yield Call(at, text(rng, rng.randint(900, 2_000)), rng.randint(8, 24))
    yield Slowdown(11, 3.5)


DEPLOYMENT = Deployment(
    [documents, half_unstreamed, batch_job, long_contexts, second_questions, one_slow_rank],
    [Engine(FLAGS, worker="vllm_rig.engine.ranks.DenseRankWorker")],
)
