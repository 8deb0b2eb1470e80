"""Speculative decoding with three drafts, on a card so slow that it meets the decode target only by speculating."""

import random

from ..deployment import Deployment, Engine
from ..scenarios import CALM_SECONDS, Call, Events, Slowdown, arrivals, text


def _chat(rng: random.Random, start: float, end: float, rate: float = 1.5, acceptance: float | None = None) -> Events:
    extra: dict[str, object] = {} if acceptance is None else {"vllm_xargs": {"acceptance": acceptance}}
    for at in arrivals(rng, rate, start, end):
        yield Call(at, text(rng, rng.randint(40, 300)), rng.randint(40, 100), stream=rng.random() < 0.8, extra=extra)


def falling_acceptance(rng: random.Random) -> Events:
    """Most of the traffic turns to text that the drafter cannot guess."""
    yield from _chat(rng, 0, CALM_SECONDS)
    yield from _chat(rng, CALM_SECONDS, CALM_SECONDS + 18, rate=0.4)
    yield from _chat(rng, CALM_SECONDS, CALM_SECONDS + 18, rate=1.4, acceptance=rng.uniform(0.05, 0.2))


def spec_long_prompts(rng: random.Random) -> Events:
    """Documents arrive among chats, and stall them."""
    yield from _chat(rng, 0, CALM_SECONDS + 24, rate=2)
    for at in range(CALM_SECONDS, CALM_SECONDS + 22, 7):
        yield Call(at + rng.uniform(0, 1), text(rng, rng.randint(5_000, 9_000)), 20)


def spec_throttled(rng: random.Random) -> Events:
    """Acceptance stays the same and the GPU slows down."""
    yield from _chat(rng, 0, 30, rate=1.2)
    yield Slowdown(14, 3)
    yield Slowdown(34, 1)  # so that the last answers end soon


def spec_full_slots(rng: random.Random) -> Events:
    """A batch job takes every sequence slot."""
    yield from _chat(rng, 0, CALM_SECONDS + 12)
    for at in arrivals(rng, 9, CALM_SECONDS, CALM_SECONDS + 6):
        yield Call(at, text(rng, rng.randint(20, 80)), rng.randint(160, 240))


DEPLOYMENT = Deployment(
    [falling_acceptance, spec_long_prompts, spec_throttled, spec_full_slots],
    [
        Engine(
            ["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 3}'],
            worker="vllm_rig.engine.speculative_worker.SpeculativeWorker",
            card="l4",
        )
    ],
)
