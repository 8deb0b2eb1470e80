"""What stands before several engines: a router for disaggregated prefill, or a load balancer."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import aiohttp
from aiohttp import web

from .run import free_port

PASSED_ON = ("x-request-id", "traceparent")
# Returns the server whose reply the client is to get. It may change the body.
Route = Callable[[aiohttp.ClientSession, web.Request, dict[str, object]], Awaitable[str]]


def router(prefill_url: str, decode_url: str) -> AbstractAsyncContextManager[str]:
    """Each request goes to the prefill engine, and then to the decode engine."""

    async def route(http: aiohttp.ClientSession, request: web.Request, body: dict[str, object]) -> str:
        # The prefill engine's one token is thrown away. Its reply says where the decode engine finds the KV blocks.
        first = {name: value for name, value in body.items() if name != "stream_options"}
        first |= {"stream": False, "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        async with http.post(
            prefill_url + request.path, json=first, headers=_passed_on(request), raise_for_status=True
        ) as reply:
            body["kv_transfer_params"] = (await reply.json())["kv_transfer_params"]
        return decode_url

    return _serve(route, decode_url)


def balancer(urls: list[str]) -> AbstractAsyncContextManager[str]:
    """Round-robin, but for requests that have a number in `x-session`, which stay with one server."""
    turns = itertools.count()

    async def route(_http: aiohttp.ClientSession, request: web.Request, _body: dict[str, object]) -> str:
        return urls[int(request.headers.get("x-session") or next(turns)) % len(urls)]

    return _serve(route, urls[0])


def _passed_on(request: web.Request) -> dict[str, str]:
    return {name: request.headers[name] for name in PASSED_ON if name in request.headers}


@asynccontextmanager
async def _serve(route: Route, models_url: str) -> AsyncIterator[str]:
    """Listens until the block ends, and gives its address."""
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))

    async def models(_: web.Request) -> web.Response:
        async with http.get(f"{models_url}/v1/models") as reply:
            return web.json_response(await reply.json())

    async def generate(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        url = await route(http, request, body)
        async with http.post(url + request.path, json=body, headers=_passed_on(request)) as reply:
            response = web.StreamResponse(status=reply.status, headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.get("/v1/models", models), web.post("/v1/{route:(chat/)?completions}", generate)])
    runner = web.AppRunner(app, handler_cancellation=True)  # a client that leaves takes its legs with it
    await runner.setup()
    port = free_port()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()
        await http.close()
