import { readEngineSpan } from '@tokenwait/core';
import { numberOf } from '../spans/formats.ts';
import type { PlacedSpan } from '../spans/request-span.ts';
import type { Sender } from './engine-names.ts';

/** One sequence, as vLLM's `llm_request` span tells it. Durations are seconds. */
export interface EngineRequest {
  traceId: string;
  spanId: string;
  parentSpanId?: string;
  /** A proxy of ours has marked it as the child of a request span. */
  marked: boolean;
  sender: Sender;
  id?: string;
  model?: string;
  startMs: number;
  duration: number;
  ttft: number;
  queue: number;
  prefill: number;
  inputTokens?: number;
  outputTokens?: number;
}

/** Nothing, where its times are missing or impossible, as after an abort inside vLLM. */
export function engineRequestOf(span: PlacedSpan, sender: Sender): EngineRequest | undefined {
  const { traceId, spanId, parentSpanId, startMs, duration, attributes } = span;
  const number = (value: unknown): number | undefined => (Number.isNaN(numberOf(value)) ? undefined : numberOf(value));
  const text = (value: unknown): string | undefined => (typeof value === 'string' ? value.slice(0, 256) : undefined);
  const values = readEngineSpan(attributes, duration, number);
  if (typeof values === 'string') return undefined;
  const { queue, prefill, inputTokens, outputTokens } = values;
  const ttft = Math.max(0, values.ttft);
  return {
    traceId,
    spanId,
    parentSpanId,
    marked: String(attributes['tokenwait.expanded'] === true || text(attributes['tokenwait.expanded'])) === 'true',
    sender,
    id: text(attributes['gen_ai.request.id']),
    model: text(attributes['gen_ai.response.model'] ?? attributes['gen_ai.request.model']),
    startMs,
    duration: Math.max(duration, ttft),
    ttft,
    queue,
    prefill,
    inputTokens,
    outputTokens,
  };
}

/** The sequences of one request start together, but for the time that it takes to tokenize each prompt. */
const MAX_PROMPT_SPREAD_MS = 250;
/** The choices of one prompt are copies with one arrival time. A client may reuse its id, so this is kept short. */
const MAX_CHOICE_SPREAD_MS = 10;

/**
 * With `n` above 1 or several prompts, vLLM sends a span for each sequence. The quickest stands for the request.
 * A choice's span says that `n` is 1 (see `ParentRequest` in vllm/v1/engine/parallel_sampling.py), so the id must join
 * them. It is the request's own, with a prompt's index after it, and in older versions a choice's index before it.
 */
export function oneForEachRequest(sequences: readonly EngineRequest[]): Set<EngineRequest> {
  const chosen = new Set<EngineRequest>();
  const latest = new Map<string, EngineRequest>();
  for (const sequence of sequences) {
    const { id = '', parentSpanId, sender, startMs, ttft } = sequence;
    const ofPrompts = /^(?:\d+_)?(cmpl-.+)-\d+$/.exec(id)?.[1];
    const key = id && `${sender.engine} ${parentSpanId} ${ofPrompts ?? id.replace(/^\d+_/, '')}`;
    const sibling = latest.get(key);
    if (sibling && Math.abs(startMs - sibling.startMs) < (ofPrompts ? MAX_PROMPT_SPREAD_MS : MAX_CHOICE_SPREAD_MS)) {
      if (sibling.ttft <= ttft) continue;
      chosen.delete(sibling);
    }
    chosen.add(sequence);
    if (key) latest.set(key, sequence);
  }
  return chosen;
}
