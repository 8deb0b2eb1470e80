"""Two MoE ranks with a port each, as behind an external load balancer. One proxy stands before both ports."""

from ..deployment import Deployment, Engine
from ..run import Stage, free_port
from . import dense_ranks, moe_ranks

FLAGS = [
    *dense_ranks.FLAGS,
    *moe_ranks.MOE_FLAGS,
    *("--data-parallel-multi-port-external-lb", "--data-parallel-size-local", "2"),
    *("--data-parallel-supervisor-port", str(free_port())),
]


async def _both_ports(stage: Stage) -> str:
    first = stage.servers[0]
    return await stage.proxy([first, f"http://127.0.0.1:{first.port + 1}"])


DEPLOYMENT = Deployment(dense_ranks.DEPLOYMENT.scenarios, [Engine(FLAGS, worker=moe_ranks.WORKER)], _both_ports)
