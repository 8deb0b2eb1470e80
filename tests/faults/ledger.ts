import { createReadStream, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { PHASES } from '@tokenwait/core';
import { idOf } from './plan.ts';

interface Span {
  traceId: string | Buffer;
  spanId: string | Buffer;
  parentSpanId?: string | Buffer;
  name: string;
  startTimeUnixNano: string;
  endTimeUnixNano: string;
  attributes?: { key: string }[];
}
export interface Batch {
  resourceSpans: { scopeSpans: { spans: Span[] }[] }[];
}

const hex = (id: string | Buffer = ''): string => (typeof id === 'string' ? id : id.toString('hex'));
const seconds = (nanos: string): number => Number(nanos) / 1e9;

/** The requests that reached one destination, and all that was wrong with their spans. */
export class Ledger {
  readonly requests = new Set<number>();
  readonly problems: string[] = [];
  /** The hours of the wall clock in which requests began. */
  readonly hours = new Set<number>();
  brokenLines = 0;

  /**
   * A request's phases must be in the same batch as itself: exactly those that it names, and within its time.
   * The first `rejected` request spans are checked, and not kept.
   */
  add(batch: Batch, rejected = 0): void {
    const spans = batch.resourceSpans.flatMap(({ scopeSpans }) => scopeSpans.flatMap((scope) => scope.spans));
    let [placed, requests] = [0, 0];
    for (const span of spans) {
      const keys = new Set(span.attributes?.map(({ key }) => key));
      if (!keys.has('tokenwait.outcome')) continue;
      const [id, spanId] = [idOf(hex(span.traceId)), hex(span.spanId)];
      const phases = spans.filter(({ parentSpanId }) => hex(parentSpanId) === spanId);
      const named = PHASES.filter((name) => keys.has(`tokenwait.phase.${name}`));
      // A request that nothing splits has no children, though the time until it was sent is known.
      const unsplit = phases.length === 0 && named.join() === 'ingress';
      if (!unsplit && phases.map(({ name }) => name).join() !== named.join())
        this.problems.push(`${id}: exported in part`);
      const times = [
        span.startTimeUnixNano,
        ...phases.flatMap((phase) => [phase.startTimeUnixNano, phase.endTimeUnixNano]),
        span.endTimeUnixNano,
      ].map(seconds);
      // The clock jumps by hours, and no request takes ten minutes.
      const steps = times.slice(1).map((time, index) => time - (times[index] as number));
      if (steps.some((step) => step < -1e-5 || step > 600)) this.problems.push(`${id}: its times are bent`);
      this.hours.add(Math.floor(seconds(span.startTimeUnixNano) / 3600));
      if (++requests > rejected) this.requests.add(id);
      placed += 1 + phases.length;
    }
    if (placed !== spans.length) this.problems.push('a phase came without its request');
  }
}

export async function readRecords(folder: string): Promise<Ledger> {
  const ledger = new Ledger();
  for (const name of readdirSync(folder)) {
    for await (const line of createInterface(createReadStream(join(folder, name)))) {
      let batch: Batch | undefined;
      try {
        batch = line === '' ? undefined : JSON.parse(line);
      } catch {
        ledger.brokenLines++;
      }
      if (batch) ledger.add(batch);
    }
  }
  return ledger;
}
