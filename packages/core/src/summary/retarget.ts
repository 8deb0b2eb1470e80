import { remedyFor } from '../causes/index.ts';
import type { RequestRow } from '../row.ts';
import { type TargetRule, type TargetRules, targetFor } from '../targets.ts';
import { decodedSlowly } from './goodput.ts';
import { leadingCause } from './summarize.ts';

/**
 * Judges a recorded request against other targets. Where no rule is for it, or it stays on the same side of its target,
 * its verdict stands. Every span has its wait split by cause, so one that becomes slow gets a cause, though none of
 * what is worked out only for slow requests: evidence, confidence, blocker, holder, and the cause of a slow decode.
 */
export function retargeted(row: RequestRow, rules: TargetRules): RequestRow {
  return withDecodeTarget(withTtftTarget(row, targetOf(row, rules.ttft)), targetOf(row, rules.decode));
}

function targetOf({ model, tenant, inputTokens }: RequestRow, rules: readonly TargetRule[]): number | undefined {
  const at = (promptTokens: number): number | undefined => targetFor(rules, { model, tenant, promptTokens });
  if (inputTokens !== undefined) return at(inputTokens);
  // vLLM gives no count for a request that was abandoned. If its target depends on that, the proxy's verdict is the best.
  return at(0) === at(Number.POSITIVE_INFINITY) ? at(0) : undefined;
}

function withTtftTarget(row: RequestRow, seconds: number | undefined): RequestRow {
  const waited = row.ttft ?? row.ttftLowerBound;
  if (seconds === undefined || waited === undefined || waited > seconds === row.slow) return row;
  const { confidence, evidence, remedy, blocker, holder, ...rest } = row;
  if (waited <= seconds) return { ...rest, slow: false, cause: 'none' };
  const cause = leadingCause({ causes: row.wait });
  return { ...rest, slow: true, cause, remedy: remedyFor(cause) };
}

function withDecodeTarget(row: RequestRow, tokensPerSecond: number | undefined): RequestRow {
  if (tokensPerSecond === undefined || !row.itl) return row;
  const isSlow = 1 / row.itl < tokensPerSecond;
  return isSlow === decodedSlowly(row) ? row : { ...row, decode: { cause: isSlow ? 'unexplained' : 'none' } };
}
