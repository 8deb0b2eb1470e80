"""Workers for two data-parallel ranks: independent ones for a dense model, and ones that step together for MoE."""

import os
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput

from . import log
from .device import Device, Step, Work
from .worker import RigWorker

LAST_RANK = 1


class DenseRankWorker(RigWorker):
    def init_device(self) -> None:
        # vLLM resets `data_parallel_rank` to 0 on a dense model's ranks. The index keeps its value.
        self._rank: int = self.parallel_config.data_parallel_index
        if self._rank != LAST_RANK:  # the GPU readings, and so a slowdown, are the last rank's
            os.environ["RIG_GPU_PORT"] = "0"
        super().init_device()


@dataclass(frozen=True)
class _Alone:
    """A rank's step as it would be without the other rank."""

    start: float
    seconds: float
    usual_seconds: float  # without a slowdown
    prefills: list[dict[str, Any]]  # as in the log, with their shares of `usual_seconds`


class _LockstepDevice(Device):
    """Each MoE layer exchanges tokens between the ranks, so a step takes as long as the slower rank's."""

    def __init__(self, device: Device, peer: Connection) -> None:
        super().__init__(device.card)
        self._gpu = device
        self._peer = peer
        self.peer_prefills: list[dict[str, Any]] = []

    def run(self, batch: list[Work]) -> Step:
        self.slowdown = self._gpu.slowdown
        step = super().run(batch)
        prefills = [
            {"id": w.request_id, "computed": w.computed, "tokens": w.tokens, "share": step.prefill_shares[w.request_id]}
            for w in batch
            if w.is_prefill
        ]
        own = _Alone(step.start, step.end - step.start, (step.end - step.start) / step.slowdown, prefills)
        self._peer.send(own)
        other: _Alone = self._peer.recv()

        start, seconds = max(own.start, other.start), max(own.seconds, other.seconds)
        usual = max(own.usual_seconds, other.usual_seconds)
        self._free_at = start + seconds
        # This rank's prefills own what they would have cost alone. The other's own the rest, up to their cost.
        theirs = other.usual_seconds * sum(prefill["share"] for prefill in other.prefills)
        scale = min(theirs, usual - own.usual_seconds) / theirs * other.usual_seconds / usual if theirs else 0
        self.peer_prefills[:] = [{**prefill, "share": prefill["share"] * scale} for prefill in other.prefills]
        shares = {name: share * own.usual_seconds / usual for name, share in step.prefill_shares.items()}
        return replace(step, start=start, end=self._free_at, slowdown=seconds / usual, prefill_shares=shares)


class MoeRankWorker(DenseRankWorker):
    def init_device(self) -> None:
        address = f"\0vllm-rig-{os.environ['RIG_GPU_PORT']}"  # an abstract socket, which leaves no file behind
        super().init_device()
        self._lockstep = _LockstepDevice(self._device, _connect(address, listen=self._rank == LAST_RANK))
        self._device = self._lockstep

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        scheduler_output.rig_note["peer_prefills"] = self._lockstep.peer_prefills  # filled in as the step runs
        return super().execute_model(scheduler_output)

    def execute_dummy_batch(self) -> None:
        """A rank with nothing to run takes part in the other's step all the same."""
        scheduled_at = time.monotonic()
        step = self._device.run([])
        log.write(
            "step",
            start=step.start,
            end=step.end,
            slowdown=step.slowdown,
            scheduled_at=scheduled_at,
            limit=None,
            prefills=[],
            peer_prefills=self._lockstep.peer_prefills,
            sampled=[],
            preempted=[],
        )
        time.sleep(max(0, step.start - time.monotonic()))  # one step is queued at a time, as with async scheduling


def _connect(address: str, listen: bool) -> Connection:
    if listen:
        with Listener(address, "AF_UNIX") as listener:
            return listener.accept()
    while True:
        try:
            return Client(address, "AF_UNIX")
        except ConnectionRefusedError:  # the other rank is still starting
            time.sleep(0.1)
