import type { TargetRule } from '@tokenwait/core';
import type { PipelineOptions } from '@tokenwait/pipeline';

export type ProcessorOptions = PipelineOptions;

export interface ObserveOptions {
  /** The route on the inference server, such as `/v1/chat/completions`. */
  path: string;
  tenant?: string;
  /** The client's id for the request, such as its `X-Request-Id`. */
  requestId?: string;
  /** The span was started just now, for this request alone. The observation then names it and ends it. */
  ownsSpan?: boolean;
}

const POSITIVE = ['ttftTarget', 'decodeTarget', 'stuckAfter', 'maxQueuedSpans', 'exportTimeoutMs'] as const;

/** A wrong setting would otherwise show only as missing or wrong spans. */
export function checkOptions(options: ProcessorOptions): void {
  const { exporters, sampleRate = 1, ttftTargetByModel = new Map() } = options ?? {};
  const isPositive = (value: unknown): boolean => typeof value === 'number' && value > 0 && value < 2 ** 31;
  const problems = POSITIVE.filter((name) => options?.[name] !== undefined && !isPositive(options[name])).map(
    (name) => `${name} must be a number above 0 and below 2^31.`,
  );
  if (!exporters || 'export' in exporters || !Object.values(exporters).every((each) => each?.export)) {
    problems.push('exporters must hold span exporters by name, as in { otlp: new OTLPTraceExporter() }.');
  }
  if (!isPositive(sampleRate) || sampleRate > 1) problems.push('sampleRate must be a number above 0 and up to 1.');
  if (!['all', 'notable'].includes(options?.phaseSpans ?? 'all'))
    problems.push("phaseSpans must be 'all' or 'notable'.");
  if (!(ttftTargetByModel instanceof Map) || ![...ttftTargetByModel.values()].every(isPositive)) {
    problems.push('ttftTargetByModel must be a Map from model names to seconds.');
  }
  for (const name of ['ttftTargetRules', 'decodeTargetRules'] as const) {
    const rules = options?.[name] ?? [];
    if (!Array.isArray(rules) || !rules.every((rule) => isPositive(rule?.target) && hasValidConditions(rule)))
      problems.push(`${name} must be a list of { model?, tenant?, promptTokensOver?, target }, with targets above 0.`);
  }
  if (problems.length > 0) throw new TypeError(`tokenwait: ${problems.join(' ')}`);
}

/** A misspelt condition would make the rule apply to every request. */
function hasValidConditions({
  model = '',
  tenant = '',
  promptTokensOver = 0,
  target: _,
  ...others
}: TargetRule): boolean {
  return (
    typeof model === 'string' && typeof tenant === 'string' && promptTokensOver >= 0 && Object.keys(others).length === 0
  );
}
