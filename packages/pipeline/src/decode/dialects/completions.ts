import { asCount, asName, asNumber, asObject, isFilled, type Json } from '@tokenwait/wire';
import { type Facts, type OutputKind, readMetrics, reasonOf, textLengthOf } from './facts.ts';

/** OpenAI's Chat Completions and Completions APIs. They differ only in where a choice has its text. */
export function readCompletions(event: Json): Facts {
  const choices: unknown[] = Array.isArray(event.choices) ? event.choices : [];
  const usage = asObject(event.usage);
  const finishReasons: string[] = [];
  const facts: Facts = {
    finishReasons,
    id: asName(event.id),
    model: asName(event.model),
    generated: choices.length > 0,
    fromVllm: 'prompt_token_ids' in event,
    usage: usage && {
      input: asCount(usage.prompt_tokens),
      cached: asCount(asObject(usage.prompt_tokens_details)?.cached_tokens),
      output: asCount(usage.completion_tokens),
      reasoning: asCount(asObject(usage.completion_tokens_details)?.reasoning_tokens),
    },
    timing: readMetrics(event.metrics),
    acceptanceLength: asNumber(asObject(asObject(event.metrics)?.speculative_decoding)?.mean_acceptance_length),
    fingerprint: asName(event.system_fingerprint),
  };
  for (const each of choices) {
    const choice = asObject(each) ?? {};
    const delta = asObject(choice.delta) ?? {};
    facts.output ??= outputOf(choice, delta);
    facts.textLength ??= textLengthOf(choice.text, delta.content, delta.reasoning, delta.reasoning_content);
    if (Array.isArray(choice.token_ids)) facts.tokens ??= choice.token_ids.length;
    if (choice.finish_reason) finishReasons.push(reasonOf(choice.finish_reason));
  }
  return facts;
}

function outputOf(choice: Json, delta: Json): OutputKind | undefined {
  if (isFilled(choice.text) || isFilled(delta.content) || isFilled(delta.refusal)) return 'text';
  if (isFilled(delta.tool_calls) || delta.function_call) return 'tool_call';
  return isFilled(delta.reasoning) || isFilled(delta.reasoning_content) ? 'reasoning' : undefined;
}
