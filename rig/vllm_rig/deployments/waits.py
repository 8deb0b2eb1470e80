"""One engine that makes requests wait while sequence slots are free: for adapters, grammars and a wake-up."""

import random
from dataclasses import replace

from ..deployment import Deployment, Engine
from ..scenarios import CALM_SECONDS, Call, Events, Post, arrivals, chat, text

ADAPTERS = [f"adapter-{index}" for index in range(10)]
POPULAR_ADAPTERS = ADAPTERS[-4:]  # loaded last, so they are the ones in host memory
STREAMED_SHARE = 0.8


def _short(rng: random.Random, at: float) -> Call:
    return Call(at, text(rng, rng.randint(80, 600)), rng.randint(15, 70), stream=rng.random() < STREAMED_SHARE)


def busy_adapters(rng: random.Random) -> Events:
    """Long answers of two adapters hold both adapter slots. Two documents block adapters and base model alike."""
    yield from chat(rng, CALM_SECONDS + 20, rate=1.5)
    for at in arrivals(rng, 1.5, 0, CALM_SECONDS + 20):
        yield replace(_short(rng, at), model=rng.choice(POPULAR_ADAPTERS[: 2 if at < CALM_SECONDS else 4]))
    for at in arrivals(rng, 0.5, CALM_SECONDS, CALM_SECONDS + 14):
        yield Call(at, text(rng, 100), rng.randint(100, 220), model=rng.choice(POPULAR_ADAPTERS[:2]))
    for second in (7, CALM_SECONDS + 12):
        yield Call(second, text(rng, rng.randint(10_000, 16_000)), 20, model=POPULAR_ADAPTERS[0])


def cold_adapters(rng: random.Random) -> Events:
    """More adapters take turns than host memory holds, so each is read from disk."""
    yield from chat(rng, CALM_SECONDS + 14, rate=1)
    for index in range(6):
        yield replace(_short(rng, CALM_SECONDS + index * 2.5), model=ADAPTERS[index])


def _schema(rng: random.Random, fields: int) -> dict[str, object]:
    """xgrammar works out which tokens fit each state, and a pattern with a bounded repetition has many states."""
    names = text(rng, fields).split()
    properties = {"answer": {"type": "string"}} | {
        name: {"type": "string", "pattern": f"^[a-zA-Z ]{{1,{rng.randint(20, 60)}}}{name}$"}
        for name in names
        if name != "answer"
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}},
        "vllm_xargs": {"reply": '{"answer": "' + text(rng, 80)},  # `max_tokens` ends it within this string
    }


def new_schemas(rng: random.Random) -> Events:
    """Schemas that vLLM has not compiled arrive among requests with a familiar one, and two documents."""
    yield from chat(rng, CALM_SECONDS + 24, rate=1.5)
    familiar = _schema(rng, 0)
    for at in arrivals(rng, 0.7, 0, CALM_SECONDS + 24):
        yield replace(_short(rng, at), extra=familiar)
    for index in range(8):
        yield replace(_short(rng, CALM_SECONDS + index * 3 + rng.random()), extra=_schema(rng, rng.randint(2, 4)))
    for second in (7, CALM_SECONDS + 13):
        yield Call(second, text(rng, rng.randint(10_000, 16_000)), 20)


def asleep(rng: random.Random) -> Events:
    """The engine is put to sleep twice, and requests keep coming."""
    for at in arrivals(rng, 2.5, 0, CALM_SECONDS + 10):
        yield _short(rng, at)
    for second, seconds in ((CALM_SECONDS, 1.5), (CALM_SECONDS + 4, 5)):
        yield Post(second, "/sleep")
        yield Post(second + seconds, "/wake_up")


def overtaken(rng: random.Random) -> Events:
    """A batch job of low priority fills the slots, and chats pass its queue."""
    yield from chat(rng, CALM_SECONDS + 12)
    for at in arrivals(rng, 10, CALM_SECONDS, CALM_SECONDS + 6):
        yield Call(at, text(rng, rng.randint(40, 160)), rng.randint(160, 260), extra={"priority": 10})


DEPLOYMENT = Deployment(
    [busy_adapters, cold_adapters, new_schemas, asleep, overtaken],
    [
        Engine(
            [
                *("--scheduling-policy", "priority", "--enable-lora", "--max-loras", "2", "--max-cpu-loras", "4"),
                *("--lora-modules", *(f"{name}=/{name}" for name in ADAPTERS)),  # only a real worker reads the files
            ],
            env={"VLLM_SERVER_DEV_MODE": "1"},  # for /sleep
            worker="vllm_rig.engine.adapter_worker.AdapterWorker",
        )
    ],
)
