"""A way to deploy vLLM: its servers, what stands in front of them, and the traffic that tests it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .scenarios import Scenario

if TYPE_CHECKING:  # `rescore` starts faster without the HTTP client
    from .run import Stage


@dataclass(frozen=True)
class Engine:
    """How one `vllm serve` differs from the plain one."""

    flags: list[str] = field(default_factory=list)  # they follow the rig's own, and so override them
    env: dict[str, str] = field(default_factory=dict)
    worker: str = "vllm_rig.engine.worker.RigWorker"  # or a subclass, which stands in for more of the GPU's work
    card: str | None = None
    kv_tokens: int | None = None


async def one_proxy(stage: "Stage") -> str:
    return await stage.proxy(stage.servers)


@dataclass(frozen=True)
class Deployment:
    scenarios: list[Scenario]  # known by their functions' names
    engines: list[Engine]
    # Starts the proxies and routers for one scenario, and returns the address to which clients send.
    front: Callable[["Stage"], Awaitable[str]] = one_proxy
