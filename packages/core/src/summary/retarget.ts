import { remedyFor } from '../causes/index.ts';
import { merged } from '../merged.ts';
import { type RequestRow, waitOf } from '../row.ts';
import { type TargetRule, type TargetRules, targetFor } from '../targets.ts';
import { decodedSlowly } from './goodput.ts';
import { leadingCause } from './summarize.ts';

type Changes = Partial<RequestRow> | undefined;

const NO_FINDINGS = {
  confidence: undefined,
  evidence: undefined,
  remedy: undefined,
  blocker: undefined,
  holder: undefined,
};

/**
 * What changes in a recorded request under other targets: nothing where no rule is for it, or it stays on the same side
 * of its target. Every span has its wait split by cause, so one that becomes slow gets a cause, though none of
 * what is worked out only for slow requests: evidence, confidence, blocker, holder, and the cause of a slow decode.
 */
export function changesUnder(row: RequestRow, rules: TargetRules): Changes {
  const [ttft, decode] = [ttftChanges(row, targetOf(row, rules.ttft)), decodeChanges(row, targetOf(row, rules.decode))];
  return ttft && decode ? merged(ttft, decode) : (ttft ?? decode);
}

function targetOf({ model, tenant, inputTokens }: RequestRow, rules: readonly TargetRule[]): number | undefined {
  const at = (promptTokens: number): number | undefined => targetFor(rules, { model, tenant, promptTokens });
  if (inputTokens !== undefined) return at(inputTokens);
  // vLLM gives no count for a request that was abandoned. If its target depends on that, the proxy's verdict is the best.
  return at(0) === at(Number.POSITIVE_INFINITY) ? at(0) : undefined;
}

function ttftChanges(row: RequestRow, seconds: number | undefined): Changes {
  const waited = waitOf(row);
  if (seconds === undefined || waited === undefined || waited > seconds === row.slow) return undefined;
  if (waited <= seconds) return { slow: false, ...NO_FINDINGS, cause: 'none' };
  const cause = leadingCause({ causes: row.wait });
  return { slow: true, ...NO_FINDINGS, cause, remedy: remedyFor(cause) };
}

function decodeChanges(row: RequestRow, tokensPerSecond: number | undefined): Changes {
  if (tokensPerSecond === undefined || !row.itl) return undefined;
  const isSlow = 1 / row.itl < tokensPerSecond;
  return isSlow === decodedSlowly(row) ? undefined : { decode: { cause: isSlow ? 'unexplained' : 'none' } };
}
