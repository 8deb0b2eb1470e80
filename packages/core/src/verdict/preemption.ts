// Estimates the work that vLLM repeated for a preempted stream. It frees the victim's KV blocks, and later computes the
// prompt and the output so far again, less whatever the prefix cache still has (`_preempt_request` in
// vllm/v1/core/sched/scheduler.py). No reply or metric counts those tokens. But they lengthen the steps that lead up to the
// stream's next token, and no prefill that we know claims that time.
import type { EngineModel } from '../engine/engine-model.ts';
import { prefillSeconds, promptTokens } from '../engine/prefill-cost.ts';
import type { Absence, Context, TrackedRequest } from '../engine/requests.ts';
import { timelineOf } from './timeline.ts';

export interface RepeatedWork {
  tokens: number;
  seconds: number;
}

/** Nothing, unless the stream stood still while vLLM's counter of preemptions rose. */
export function repeatedWorkOf(request: TrackedRequest, engine: EngineModel): RepeatedWork | undefined {
  const { samples } = engine.gauges;
  let total: RepeatedWork | undefined;
  for (const absence of request.absences) {
    const before = samples.latest(absence.from)?.preemptionsTotal ?? Number.POSITIVE_INFINITY;
    const after = (samples.next(absence.to) ?? samples.last)?.preemptionsTotal ?? 0;
    const work = after > before ? resumeOf(request, absence, engine) : undefined;
    if (work) total = { tokens: work.tokens + (total?.tokens ?? 0), seconds: work.seconds + (total?.seconds ?? 0) };
  }
  return total;
}

function resumeOf(request: TrackedRequest, absence: Absence, engine: EngineModel): RepeatedWork | undefined {
  const from = Math.max(absence.from, absence.to - engine.longestPrefillSeconds(request));
  const evidence = engine.evidenceAround({ from, to: absence.to }, undefined, request.rank);
  if (evidence.severalEngines) return undefined;
  const { slices, unclaimed, cost } = timelineOf(evidence);
  const prompt = promptTokens(request, evidence.learned.tokensPerByte);
  if (!cost || prompt === undefined) return undefined;

  // Chunked prefill takes consecutive steps, so the first one without any ends the search.
  let seconds = 0;
  for (let index = slices.findLastIndex((slice) => slice.to <= absence.to); index >= 0; index--) {
    const slice = slices[index];
    if (!slice?.excess || slice.to <= absence.from) break;
    seconds += (unclaimed[index] ?? 0) / slice.slowdown;
  }
  // When blocks come free, several streams often resume at once. We cannot tell whose blocks had stayed in the cache.
  const tokensIn = ({ promptBytes, chunks }: Context): number => promptBytes * evidence.learned.tokensPerByte + chunks;
  seconds *= tokensIn(absence.own) / tokensIn(absence.together);
  const context = prompt + (request.outputTokens ?? request.chunks) / request.sequences;
  const allAgain = prefillSeconds(cost, { tokens: context, cached: 0 });
  return { tokens: Math.round(context * Math.min(1, seconds / allAgain)), seconds: Math.min(seconds, allAgain) };
}
