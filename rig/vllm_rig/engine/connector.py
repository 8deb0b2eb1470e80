"""Two KV connectors that move no data, and a worker that waits as long as moving it would take.

The scheduler treats them as it does any connector: a request takes its blocks, is skipped while they load, and runs
once the worker reports that they have arrived. See vllm/distributed/kv_transfer/kv_connector/v1/base.py.
"""

import itertools
import os
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from . import log
from .device import KV_BYTES_PER_TOKEN
from .worker import RigWorker

LEASE_SECONDS = 30  # as with NIXL, a prefill engine frees blocks that nobody has read by then
EMPTY_STEP_SECONDS = 0.004  # the engine spins while it only waits for transfers, which would starve the other processes


@dataclass(frozen=True)
class Load:
    request_id: str
    seconds: float
    source_id: str | None  # the request on the prefill engine, whose blocks are freed afterwards


@dataclass
class Transfers(KVConnectorMetadata):
    """What the scheduler tells the worker with one step."""

    loads: list[Load] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # finished requests whose blocks a decode engine has yet to read


class _Connector(KVConnectorBase_V1):
    bytes_per_second: float  # a request can choose another speed with `"vllm_xargs": {"kv_bytes_per_second": …}`

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._transfers = Transfers()

    def update_state_after_alloc(self, request: Request, blocks: Any, num_external_tokens: int) -> None:
        if num_external_tokens:
            speed = (request.sampling_params.extra_args or {}).get("kv_bytes_per_second", self.bytes_per_second)
            source_id = (request.kv_transfer_params or {}).get("remote_request_id")
            seconds = num_external_tokens * KV_BYTES_PER_TOKEN / speed
            self._transfers.loads.append(Load(request.request_id, seconds, source_id))

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Transfers:
        transfers, self._transfers = self._transfers, Transfers()
        return transfers

    def _unused(self, *args: Any, **kwargs: Any) -> None:
        """A real worker calls these around each layer."""

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _unused


class PullConnector(_Connector):
    """Disaggregated prefill, with the `kv_transfer_params` of NIXL's pull mode (nixl/pull_scheduler.py)."""

    bytes_per_second = 12.5e9  # 100 Gbit/s

    def get_num_new_matched_tokens(self, request: Request, num_computed_tokens: int) -> tuple[int, bool]:
        remote = (request.kv_transfer_params or {}).get("do_remote_prefill")
        return (request.num_prompt_tokens - num_computed_tokens, True) if remote else (0, False)

    def update_state_after_alloc(self, request: Request, blocks: Any, num_external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, num_external_tokens)
        if num_external_tokens:
            request.kv_transfer_params["do_remote_prefill"] = False  # after a preemption it is computed here

    def request_finished(self, request: Request, block_ids: list[int]) -> tuple[bool, dict[str, Any] | None]:
        params = request.kv_transfer_params or {}
        if params.get("do_remote_prefill"):  # its client left before the load began
            _receipt(params["remote_request_id"]).touch()
        if not params.get("do_remote_decode") or request.status == RequestStatus.FINISHED_ABORTED:
            return False, None
        self._transfers.held.append(request.request_id)
        return True, {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_block_ids": block_ids,
            "remote_engine_id": self._kv_transfer_config.engine_id,
            "remote_request_id": request.request_id,
        }


class OffloadConnector(_Connector):
    """A store of unlimited size, which keeps the blocks of every finished request."""

    bytes_per_second = 25e9  # host memory, over 16 lanes of PCIe 4

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._stored: set[bytes] = set()

    def get_num_new_matched_tokens(self, request: Request, num_computed_tokens: int) -> tuple[int, bool]:
        block_size = self._vllm_config.cache_config.block_size
        blocks = len(list(itertools.takewhile(self._stored.__contains__, request.block_hashes)))
        tokens = max(0, blocks * block_size - num_computed_tokens)
        return tokens, tokens > 0

    def request_finished(self, request: Request, block_ids: list[int]) -> tuple[bool, None]:
        computed_blocks = request.num_computed_tokens // self._vllm_config.cache_config.block_size
        self._stored.update(request.block_hashes[:computed_blocks])
        return False, None


def _receipt(request_id: str) -> Path:
    """The file by which a decode engine tells the prefill engine that it has read a request's blocks."""
    return Path(tempfile.gettempdir(), f"vllm-rig-{os.getuid()}-{request_id.encode().hex()[-64:]}")


class TransferWorker(RigWorker):
    """Loads cross one link in turn, beside the steps. Their ends are reported with the next step, even an empty one."""

    def init_device(self) -> None:
        super().init_device()
        self._link_free_at = 0.0
        self._arrivals: dict[Load, float] = {}
        self._leases: dict[str, float] = {}
        self._idle_since: float | None = None

    def get_kv_connector_handshake_metadata(self) -> None:
        return None

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        transfers, now = scheduler_output.kv_connector_metadata, time.monotonic()
        for load in transfers.loads:
            self._link_free_at = self._arrivals[load] = max(now, self._link_free_at) + load.seconds
        self._leases |= dict.fromkeys(transfers.held, now + LEASE_SECONDS)
        if super().execute_model(scheduler_output) is None:
            self._idle_since = None
            return None
        self._idle(scheduler_output.rig_note)
        return ModelRunnerOutput(req_ids=[], sampled_token_ids=[], kv_connector_output=self._finished())

    def sample_tokens(self, grammar_output: Any) -> Any:
        pending = super().sample_tokens(grammar_output)
        pending._output.kv_connector_output = self._finished()
        return pending

    def _idle(self, note: dict[str, Any]) -> None:
        """Logs the empty steps in which blocks that are held for a transfer keep the queue waiting."""
        time.sleep(EMPTY_STEP_SECONDS)
        start, self._idle_since = self._idle_since, time.monotonic()
        if start and note["limit"] == "kv_blocks" and not note["running"]:
            log.write(
                "step", start=start, end=self._idle_since, slowdown=1, decoding=0, prefills=[], sampled=[], **note
            )

    def _finished(self) -> KVConnectorOutput:
        now = time.monotonic()
        arrived = [load for load, at in self._arrivals.items() if at <= now]
        for load in arrived:
            del self._arrivals[load]
            if load.source_id:
                _receipt(load.source_id).touch()
        released = {name for name, expiry in self._leases.items() if expiry <= now or _receipt(name).exists()}
        for name in released:
            del self._leases[name]
            _receipt(name).unlink(missing_ok=True)
        return KVConnectorOutput(finished_sending=released, finished_recving={load.request_id for load in arrived})
