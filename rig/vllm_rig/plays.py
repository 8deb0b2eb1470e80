"""Plays the same traffic under different settings, so that a prediction can be held against what vLLM then does."""

import asyncio
import json
import random
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from .deployment import Engine
from .load import _send
from .run import Proxy, Stage
from .scenarios import Call, Scenario
from .server import DEFAULT_CARD, DEFAULT_KV_TOKENS, Server

ENGINE = Engine(worker="vllm_rig.engine.retunable_worker.RetunableWorker")
DEFAULTS = {
    "card": DEFAULT_CARD,
    "max-num-seqs": 32,
    "max-num-batched-tokens": 2048,
    "long-prefill-token-threshold": 0,
    "kv-cache-tokens": DEFAULT_KV_TOKENS,
    "replicas": 1,
    "routing": "round-robin",
    "traffic": 1,  # arrival times are divided by this
}


@dataclass(frozen=True)
class Play:
    name: str
    scenario: str
    seed: int
    settings: dict[str, Any]


def still_to_play(plan: Path, out: Path) -> list[Play]:
    """A plan is a JSON list of `name`, `scenario`, `seed` and `set`. A finished play leaves `NAME.done`."""
    plays = [Play(p["name"], p["scenario"], p["seed"], DEFAULTS | p["set"]) for p in json.loads(plan.read_text())]
    return [play for play in plays if not (out / f"{play.name}.done").exists()]


class Router:
    def __init__(self, policy: str, replicas: int) -> None:
        self.open_requests = [0] * replicas
        self._policy = policy
        self._last = -1
        self._by_prefix: dict[str, int] = {}

    def pick(self, call: Call) -> int:
        replicas = len(self.open_requests)
        in_turn = [(self._last + 1 + offset) % replicas for offset in range(replicas)]
        chosen = in_turn[0] if self._policy == "round-robin" else min(in_turn, key=self.open_requests.__getitem__)
        if self._policy == "prefix" and call.system:
            chosen = self._by_prefix.setdefault(call.system, chosen)
        self._last = chosen
        return chosen


async def perform(play: Play, scenario: Scenario, servers: list[Server], proxy: Proxy, out: Path) -> None:
    """Each replica has a proxy of its own, labelled with its index."""
    print(f"Playing {play.name}", file=sys.stderr)
    calls = [call for call in scenario(random.Random(f"{play.scenario} {play.seed}")) if isinstance(call, Call)]
    router = Router(play.settings["routing"], len(servers))
    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        retune = Call(0, "Hello", 2, extra={"vllm_xargs": {"limits": json.dumps(play.settings | {"play": play.name})}})
        for server in servers:
            await _send(http, server.url, retune)
            if not server.log or json.dumps(play.name) not in server.log.read_text():
                raise SystemExit(f"{play.name}: vLLM did not take the new limits")
        stage = Stage(play.name, servers, proxy, out, stack)
        urls = await asyncio.gather(*(stage.proxy([server], str(index)) for index, server in enumerate(servers)))
        start = time.monotonic()

        async def send(call: Call) -> None:
            await asyncio.sleep(start + call.at / play.settings["traffic"] - time.monotonic())
            replica = router.pick(call)
            router.open_requests[replica] += 1
            seen = await _send(http, urls[replica], call)
            router.open_requests[replica] -= 1
            if seen.status not in (None, 200):
                raise SystemExit(f"{play.name}: a request failed with {seen.status}")

        await asyncio.gather(*map(send, calls))
    (out / f"{play.name}.done").write_text(json.dumps(play.settings))
