"""Two dense ranks again, but each request names its rank, as vLLM's router has it do."""

import functools
import random
from dataclasses import replace

from ..scenarios import Call, Events, Scenario, arrivals, chat, text
from . import dense_ranks

HEADER = "X-data-parallel-rank"


def _named(scenario: Scenario) -> Scenario:
    @functools.wraps(scenario)
    def events(rng: random.Random) -> Events:
        for event in scenario(rng):
            rank = {HEADER: str(rng.randrange(2))}
            yield replace(event, headers=rank | event.headers) if isinstance(event, Call) else event

    return events


def batch_job(rng: random.Random) -> Events:
    """A batch job is pinned to one rank and takes all of its slots, while the other has little to do."""
    yield from chat(rng, dense_ranks.CALM_SECONDS + 11, rate=2)
    for at in arrivals(rng, 10, dense_ranks.CALM_SECONDS, dense_ranks.CALM_SECONDS + 5):
        yield Call(at, text(rng, rng.randint(40, 160)), rng.randint(140, 220), headers={HEADER: "0"})


_SCENARIOS = {scenario.__name__: scenario for scenario in [*dense_ranks.DEPLOYMENT.scenarios, batch_job]}
DEPLOYMENT = replace(dense_ranks.DEPLOYMENT, scenarios=[_named(scenario) for scenario in _SCENARIOS.values()])
