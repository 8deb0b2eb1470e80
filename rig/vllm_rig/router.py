"""A router for disaggregated prefill: each request goes to the prefill engine, and then to the decode engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from .run import free_port

PASSED_ON = ("x-request-id", "traceparent")


@asynccontextmanager
async def router(prefill_url: str, decode_url: str) -> AsyncIterator[str]:
    """Listens until the block ends, and gives its address."""
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))

    async def models(_: web.Request) -> web.Response:
        async with http.get(f"{decode_url}/v1/models") as reply:
            return web.json_response(await reply.json())

    async def generate(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        headers = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
        # The prefill engine's one token is thrown away. Its reply says where the decode engine finds the KV blocks.
        first = {name: value for name, value in body.items() if name != "stream_options"}
        first |= {"stream": False, "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        async with http.post(prefill_url + request.path, json=first, headers=headers, raise_for_status=True) as reply:
            body["kv_transfer_params"] = (await reply.json())["kv_transfer_params"]
        async with http.post(decode_url + request.path, json=body, headers=headers) as reply:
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
