import { ATTRIBUTES, CAUSES, isDuration, type RequestRow, rowOf } from '@tokenwait/core';
import { numberOf } from './formats.ts';
import { listOf, parsed, type Span } from './span.ts';

/** Longer than any sentence that the proxy writes. */
const MAX_STRING_CHARACTERS = 1024;
/** Nobody samples under one request in a billion. */
const MAX_SAMPLE_WEIGHT = 1e9;
/** The year 2286. Past it, the time is in the wrong unit. */
const LATEST_MS = 1e13;
const TYPES = new Map(
  Object.values(ATTRIBUTES).flatMap((table) => Object.entries(table).map(([name, [type]]) => [name, type])),
);
const VERDICTS = new Set<unknown>([...CAUSES, 'none', undefined]);

export type PlacedSpan = Span & { traceId: string; spanId: string };

/** Whether the span has usable ids and times. */
export function isPlaced(span: Span): span is PlacedSpan {
  const { traceId, spanId, startMs, duration } = span;
  return traceId !== undefined && spanId !== undefined && startMs > 0 && startMs < LATEST_MS && isDuration(duration);
}

/** Turns our request spans into rows. Backends change the types of attributes, so each is read as it was declared. */
export class RequestSpanReader {
  /** Gives no row if a figure that percentiles rest on is impossible. */
  read(span: PlacedSpan): RequestRow | undefined {
    const { attributes } = span;
    const given = (name: string): boolean => (attributes[name] ?? undefined) !== undefined;
    const waits = ['tokenwait.ttft', 'tokenwait.ttft_lower_bound'].filter(given);
    const weight = given('tokenwait.sample_weight') ? numberOf(attributes['tokenwait.sample_weight']) : 1;
    if (!waits.every((name) => isDuration(numberOf(attributes[name]))) || !(weight > 0 && weight <= MAX_SAMPLE_WEIGHT))
      return undefined;
    // Only the attributes that a row takes are worth checking.
    const row = rowOf(span, new Proxy(attributes, this.#checked));
    if (!VERDICTS.has(row.cause)) row.cause = 'unexplained';
    return row.outcome ? row : undefined;
  }

  readonly #checked: ProxyHandler<Span['attributes']> = {
    get: (attributes, name: string) => {
      const value = attributes[name];
      if (value === undefined) return undefined;
      const type = TYPES.get(name);
      if (type === 'string') return typeof value === 'string' ? value.slice(0, MAX_STRING_CHARACTERS) : undefined;
      if (type === 'boolean') return typeof value === 'boolean' ? value : value === 'true';
      if (type === 'strings')
        return listOf(typeof value === 'string' ? parsed(value) : value).filter((item) => typeof item === 'string');
      const number = numberOf(value);
      return number >= 0 && number <= Number.MAX_SAFE_INTEGER ? number : undefined;
    },
  };
}
