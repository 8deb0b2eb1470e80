"""A worker that verifies drafts: each is accepted by chance, as long as those before it were."""

import random

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from .device import Work
from .worker import RigWorker

USUAL_ACCEPTANCE = 0.8  # the chance of each draft; a request sets its own with "vllm_xargs": {"acceptance": 0.1}


class SpeculativeWorker(RigWorker):
    def init_device(self) -> None:
        super().init_device()
        self._drafts = self.speculative_config.num_speculative_tokens
        self._acceptance: dict[str, float] = {}
        self._chance = random.Random(0)

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        for request_id in scheduler_output.finished_req_ids:
            self._acceptance.pop(request_id, None)
        for new in scheduler_output.scheduled_new_reqs:
            self._acceptance[new.req_id] = (new.sampling_params.extra_args or {}).get("acceptance", USUAL_ACCEPTANCE)
        # The share of each request's steps that it would not have needed at the usual acceptance.
        scheduler_output.rig_note["extra_steps"] = {
            request_id: 1 - self._mean_length(acceptance) / self._mean_length(USUAL_ACCEPTANCE)
            for request_id, acceptance in self._acceptance.items()
            if acceptance < USUAL_ACCEPTANCE
        }
        return super().execute_model(scheduler_output)

    def take_draft_token_ids(self) -> DraftTokenIds:
        """Asked only without async scheduling. `_sample` never looks at a draft, so any token will do."""
        return DraftTokenIds(list(self._acceptance), [[0] * self._drafts for _ in self._acceptance])

    def _mean_length(self, acceptance: float) -> float:
        return sum(acceptance**accepted for accepted in range(self._drafts + 1))

    def _sample(self, work: Work) -> list[int]:
        tokens = super()._sample(work)
        drafts = 0 if work.is_prefill else work.tokens - 1
        while len(tokens) <= drafts > 0 and self._chance.random() < self._acceptance[work.request_id]:
            tokens += super()._sample(work)
        return tokens
