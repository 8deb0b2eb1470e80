"""Three kinds of traffic for `rig play`. Each keeps the rig's default engine about 70% busy for a minute."""

import csv
import os
import random
from datetime import datetime
from pathlib import Path

from vllm_rig.scenarios import Call, Events, arrivals, text

SECONDS = 60
AZURE_REQUESTS = 150


def azure(rng: random.Random) -> Events:
    """Requests in a row from Azure's trace of conversations. Answers are cut to 200 tokens, so that a play ends soon."""
    rows = list(csv.DictReader(Path(os.environ["AZURE_TRACE"]).read_text().splitlines()))
    first = rng.randrange(len(rows) - AZURE_REQUESTS)
    rows = rows[first : first + AZURE_REQUESTS]
    times = [datetime.fromisoformat(row["TIMESTAMP"]).timestamp() for row in rows]
    for row, time in zip(rows, times, strict=True):
        at = SECONDS * (time - times[0]) / (times[-1] - times[0])
        yield Call(at, text(rng, int(row["ContextTokens"])), min(200, int(row["GeneratedTokens"])))


def mixed(rng: random.Random) -> Events:
    """Chats, and one document in ten requests."""
    for index, at in enumerate(arrivals(rng, 3.9, 0, SECONDS)):
        if index % 10 == 5:
            yield Call(at, text(rng, rng.randint(3_000, 9_000)), rng.randint(20, 60))
        else:
            yield Call(at, text(rng, rng.randint(80, 600)), rng.randint(30, 150))


def agents(rng: random.Random) -> Events:
    """Long system prompts, some more popular than others, which together outgrow the KV cache."""
    systems = [text(rng, rng.randint(3_000, 5_000)) for _ in range(16)]
    for at in arrivals(rng, 2.6, 0, SECONDS):
        [system] = rng.choices(systems, [1 / rank for rank in range(2, len(systems) + 2)])
        yield Call(at, text(rng, rng.randint(50, 300)), rng.randint(40, 120), system)


SCENARIOS = {"azure": azure, "mixed": mixed, "agents": agents}
