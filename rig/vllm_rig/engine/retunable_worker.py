"""Changes the scheduler's limits and the card between two plays, which saves the minute that a restart takes.

A request carries them, as `"vllm_xargs": {"limits": "{…}"}`, to an idle engine. They are written where vLLM's flags put
them. This needs vLLM's default executor, which has the scheduler and the worker in one process.
"""

import json
from typing import Any

from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.request import Request

from . import log
from .device import CARDS
from .scheduler import RecordingScheduler
from .worker import RigWorker

_add_request = RecordingScheduler.add_request


def _limits_in(params: Any) -> dict[str, Any]:
    limits: dict[str, Any] = json.loads((params.extra_args or {}).get("limits", "{}"))
    return limits


def _retune_and_add(scheduler: RecordingScheduler, request: Request) -> None:
    if limits := _limits_in(request.sampling_params):
        config = scheduler.scheduler_config
        scheduler.max_num_running_reqs = scheduler.max_num_active_reqs = limits["max-num-seqs"]
        scheduler.max_num_scheduled_tokens = config.max_num_batched_tokens = limits["max-num-batched-tokens"]
        config.long_prefill_token_threshold = limits["long-prefill-token-threshold"]
        # A new pool of blocks in the old one's place, so the prefix cache is empty too, as after a restart.
        pool = scheduler.kv_cache_manager.block_pool
        pool.__init__(limits["kv-cache-tokens"] // scheduler.block_size, pool.enable_caching, pool.hash_block_size)
        log.write("limits", block_size=scheduler.block_size, **limits)
    _add_request(scheduler, request)


RecordingScheduler.add_request = _retune_and_add


class RetunableWorker(RigWorker):
    def _reply(self, request: NewRequestData) -> Any:
        if limits := _limits_in(request.sampling_params):
            self._device.card = CARDS[limits["card"]]
        return super()._reply(request)
