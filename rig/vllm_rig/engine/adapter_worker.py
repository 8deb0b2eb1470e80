"""A worker that has LoRA adapters and can sleep. It holds no weights, so only reading an adapter takes time."""

import time

from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput

from .worker import RigWorker

LOAD_SECONDS = 0.8  # for an adapter of a few hundred megabytes on a network disk


class AdapterWorker(RigWorker):
    def init_device(self) -> None:
        super().init_device()
        self._in_memory: list[int] = []  # least recently used first

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        # As in `add_adapter` of vllm/lora/worker_manager.py, one that has left host memory is read inside the step.
        for new in scheduler_output.scheduled_new_reqs:
            if new.lora_request and self._use(new.lora_request):
                scheduler_output.rig_note.setdefault("loading_since", time.monotonic())
                scheduler_output.rig_note.setdefault("loaded_for", []).append(new.req_id)
                time.sleep(LOAD_SECONDS)
        return super().execute_model(scheduler_output)

    def _use(self, adapter: LoRARequest) -> bool:
        """Returns whether it had to be read."""
        others = [each for each in self._in_memory if each != adapter.lora_int_id]
        missing = others == self._in_memory
        self._in_memory = [*others, adapter.lora_int_id][-self.lora_config.max_cpu_loras :]
        return missing

    def add_lora(self, lora_request: LoRARequest) -> bool:
        return self._use(lora_request)

    def synchronize_device(self) -> None:
        pass

    def sleep(self, level: int = 1) -> None:
        pass

    def wake_up(self, tags: list[str] | None = None) -> None:
        pass
