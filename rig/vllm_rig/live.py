"""The commands that send traffic."""

import argparse
import asyncio
import itertools
import random
import runpy
import signal
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp

from . import deployments, plays, production, report
from .deployment import Engine, one_proxy
from .load import play
from .run import Proxy, busy_loops, free_port, process, run
from .scenarios import ONE_REPLICA, TWO_REPLICAS, Scenario, replay
from .server import Server


def main(args: argparse.Namespace, proxy_command: list[str]) -> None:
    try:
        if args.command == "load":
            asyncio.run(_load(args))
        else:
            asyncio.run((_score if args.command == "score" else _play)(args, proxy_command))
    except asyncio.CancelledError:
        sys.exit("Stopped")


def _scenarios(args: argparse.Namespace) -> dict[str, Scenario]:
    scenarios = ONE_REPLICA | TWO_REPLICAS | production.SCENARIOS
    if args.deployment:
        scenarios |= {scenario.__name__: scenario for scenario in deployments.load(args.deployment).scenarios}
    if args.replay:
        scenarios["replay"] = replay(args.replay, args.skip, 40)
    if args.scenarios:
        scenarios |= runpy.run_path(str(args.scenarios))["SCENARIOS"]
    if unknown := set(args.names) - set(scenarios):
        raise SystemExit(f"No scenario {', '.join(unknown)}. There are: {', '.join(scenarios)}")
    return scenarios


async def _load(args: argparse.Namespace) -> None:
    events = list(_scenarios(args)[args.names[0]](random.Random(args.seed)))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as http:
        requests = await play(http, events, lambda: args.url, args.url, args.gpu_url)
    waits = sorted(seen.wait_ended - seen.sent for seen in requests)
    print(f"{len(waits)} requests, TTFT median {waits[len(waits) // 2]:.3f} s, longest {waits[-1]:.3f} s")


async def _score(args: argparse.Namespace, command: list[str]) -> None:
    proxy = Proxy(command, not args.no_gpu, args.bypass)
    scenarios = _scenarios(args)
    left_out = [
        *(ONE_REPLICA | TWO_REPLICAS if args.production else production.SCENARIOS),  # sized for the other server
        *([] if command else TWO_REPLICAS),
        *(["unstreamed"] if args.bare else []),
    ]
    deployment = deployments.load(args.deployment) if args.deployment else None
    usual = [scenario.__name__ for scenario in deployment.scenarios] if deployment else []
    names = args.names or usual or [name for name in scenarios if name not in left_out]
    front = deployment.front if deployment else one_proxy
    args.out.mkdir(parents=True, exist_ok=True)
    servers: list[Server] = []
    runs: list[Path] = []

    _stop_on_signals()
    async with AsyncExitStack() as stack:
        for name, seed in itertools.product(names, map(int, args.seeds.split(","))):
            engines = deployment.engines if deployment else [Engine()] * (2 if name in TWO_REPLICAS else 1)
            for engine in engines[len(servers) :]:
                servers.append(await _start_vllm(stack, args, engine, len(servers)))
            print(f"Playing {name}, seed {seed}", file=sys.stderr)
            with busy_loops(args.busy_loops):
                result = await run(name, scenarios[name], seed, servers[: len(engines)], front, proxy, args.out)
            runs.append(args.out / f"{name}-{seed}.jsonl")
            result.save(runs[-1])

    scores = report.pool(runs)
    report.save(scores, args.out)
    report.show(scores)


async def _play(args: argparse.Namespace, command: list[str]) -> None:
    scenarios, deadline = _scenarios(args), time.monotonic() + args.seconds
    args.out.mkdir(parents=True, exist_ok=True)
    servers: list[Server] = []
    _stop_on_signals()
    async with AsyncExitStack() as stack:
        while time.monotonic() < deadline and (left := plays.still_to_play(args.plan, args.out)):
            replicas = left[0].settings["replicas"]
            starts = (_start_vllm(stack, args, plays.ENGINE, index) for index in range(len(servers), replicas))
            servers += await asyncio.gather(*starts)
            proxy = Proxy(command, reads_gpu=False, bypass=0)
            await plays.perform(left[0], scenarios[left[0].scenario], servers[:replicas], proxy, args.out)


def _stop_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # or vLLM and the proxy would outlive us
        asyncio.get_running_loop().add_signal_handler(stop, task.cancel)


async def _start_vllm(stack: AsyncExitStack, args: argparse.Namespace, engine: Engine, index: int) -> Server:
    print("Starting vLLM", file=sys.stderr)
    log = args.out.resolve() / f"engine-{index}.jsonl"
    log.unlink(missing_ok=True)
    server = Server.from_arguments(args, engine, free_port(), free_port(), log, args.vllm.split())
    output = args.out / f"vllm-{index}.log"
    await stack.enter_async_context(process(server.command(), server.environment(), server.url, output))
    return server
