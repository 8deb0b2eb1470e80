import { formatPercent, plural, sum } from '@tokenwait/core';
import type { Collector } from './collector.ts';
import type { ReadOutcome } from './sources/outcome.ts';

/** How much of the traffic an answer rests on. */
export interface Coverage {
  /** Nothing that the source had is known to be missing. What never reached it may leave no sign. */
  complete: boolean;
  /** Requests that have only vLLM's own span. */
  fromEngineSpans: number;
  skipped: { lines: number; files: number; foreignSpans: number; repeatedSpans: number; invalidSpans: number };
  notes: string[];
}

type Found = ReturnType<Collector['finish']>;

export function coverageOf(outcome: ReadOutcome, collector: Collector, found: Found): Coverage {
  const { rows, fromEngine, orphans } = found;
  const { invalid, outside, sharingAnEngine } = collector.counts;
  const { foreign, repeated } = outcome.skipped ? collector.counts : { foreign: 0, repeated: 0 };
  const { lines = 0, files = 0 } = outcome.skipped ?? {};
  const lostBlockers = new Set(
    rows.flatMap(({ blocker }) => (blocker && !collector.has(blocker) ? blocker.spanId : [])),
  ).size;
  const loneLegs = rows.filter(
    ({ leg, outcome }) => leg === 'decode' || (leg === 'prefill' && outcome === 'ok'),
  ).length;
  const note = (when: number | boolean | undefined, text: string): string[] => (when ? [text] : []);
  const gaps = [
    ...outcome.gaps,
    ...note(invalid, `Skipped ${plural(invalid, 'request')} with missing or impossible ids or times.`),
    ...note(orphans, `The proxy's span is missing for ${plural(orphans, 'request')}, so vLLM's stands in for it.`),
  ];
  const requests = sum(rows.map(({ weight = 1 }) => weight));
  return {
    complete: gaps.length === 0,
    fromEngineSpans: fromEngine,
    skipped: { lines, files, foreignSpans: foreign, repeatedSpans: repeated, invalidSpans: invalid },
    notes: [
      outcome.scope,
      ...gaps,
      ...(outcome.remarks ?? []),
      ...found.remarks,
      ...note(outcome.skipped && outside, `Left out ${plural(outside, 'request')} outside the time window.`),
      ...note(foreign, `Skipped ${plural(foreign, 'span')} of other software.`),
      ...note(repeated, `Counted ${plural(repeated, 'repeated span')} once.`),
      ...note(
        lostBlockers,
        `It lacks ${plural(lostBlockers, 'request')} that others name as their blocker: still running, outside the data, or dropped on the way.`,
      ),
      ...note(
        loneLegs,
        `For ${plural(loneLegs, 'request')} it has only one leg of disaggregated prefill, so their TTFT is less than the client's. Give the spans of the proxies before both engines.`,
      ),
      ...note(
        requests > rows.length,
        `Sampled: the spans are of ${formatPercent(rows.length / requests)} of the requests, and are weighted to stand for all.`,
      ),
      ...note(
        fromEngine,
        `For ${plural(fromEngine, 'request')} there is only vLLM's own span. Those show no cache hits, KV usage or abandoned requests, so P99 may be worse than shown. Each pod, host or named instance is taken for one engine.`,
      ),
      ...note(
        fromEngine && sharingAnEngine,
        `${plural(sharingAnEngine, 'process', 'processes')} with a random service.instance.id were taken for API servers that share an engine. If they are replicas, give each its own in OTEL_RESOURCE_ATTRIBUTES.`,
      ),
    ],
  };
}

export function whyEmpty(outcome: ReadOutcome, { counts: { outside, invalid, foreign, phases } }: Collector): string {
  if (!outcome.skipped && invalid === 0 && outside === 0) return outcome.whyEmpty;
  if (outside > 0)
    return [`it has ${plural(outside, 'request')}, but none between --since and --until.`, ...outcome.gaps].join(' ');
  if (invalid > 0)
    return `it has ${plural(invalid, 'request')}, but none with usable ids and times. vLLM's own spans have those from version 0.10.2.`;
  if (foreign + phases === 0) return outcome.whyEmpty;
  return `it has ${plural(foreign + phases, 'span')}, but no request span of tokenwait and no llm_request span of vLLM.`;
}
