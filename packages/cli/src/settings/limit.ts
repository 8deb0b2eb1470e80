import type { Limit } from '@tokenwait/core';
import { milliseconds, type Parse } from './values.ts';

const EXAMPLES = 'Try ttft.p99=2s, itl.p50=+10%, e2e.p95=+500ms, errors=1% or goodput=95%.';
const SHAPE = /^(?<measure>.+?)\s*(?<operator><=?|>=?|[=:])\s*(?<sign>[+-]?)\s*(?<amount>.+)$/;
const LATENCY = /^(?<name>ttft|itl|e2e)[._ -](?:p(?<percentile>\d{1,3}(?:\.\d+)?)|max)$/;

/** Parses `MEASURE=BOUND`. A bound with a sign is relative to the earlier side. `<` and `>` may stand for `=`. */
export const limit: Parse<Limit> = (text) => {
  const { measure = '', operator = '', sign = '', amount = '' } = SHAPE.exec(text.toLowerCase())?.groups ?? {};
  const { name, percentile = '100' } = LATENCY.exec(measure)?.groups ?? {};
  const isShare = measure === 'errors' || measure === 'goodput';
  if (!isShare && !(name && Number(percentile) > 0 && Number(percentile) <= 100))
    throw new Error(`is not a limit. ${EXAMPLES}`);
  if (operator.startsWith(measure === 'goodput' ? '<' : '>'))
    throw new Error('points the wrong way. A limit is a floor for goodput, and a ceiling for all else.');

  const percent = Number(/^(\d+(?:\.\d+)?|\.\d+)\s*%$/.exec(amount)?.[1] ?? (amount === '0' ? 0 : Number.NaN));
  const signed = (size: number): number => (sign === '-' ? -size : size);
  if (isShare) {
    if (!(percent <= 100)) throw new Error(`needs a percentage up to 100%. ${EXAMPLES}`);
    // Percentage points, because a share of an error rate of zero would allow nothing.
    return { measure, kind: sign ? 'difference' : 'absolute', amount: signed(percent / 100) };
  }
  const latency = { measure: name as 'ttft' | 'itl' | 'e2e', percentile: Number(percentile) };
  if (Number.isNaN(percent))
    return { ...latency, kind: sign ? 'difference' : 'absolute', amount: signed(exactMilliseconds(amount) / 1000) };
  if (!sign) throw new Error(`needs a duration, or a sign to make it relative. ${EXAMPLES}`);
  return { ...latency, kind: 'growth', amount: signed(percent / 100) };
};

/** Other durations are whole milliseconds, which is too coarse for ITL. */
function exactMilliseconds(text: string): number {
  return /^\d*\.\d+\s*ms$/.test(text) ? Number.parseFloat(text) : milliseconds(text);
}
