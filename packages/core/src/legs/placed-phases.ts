// Lays a request's phases out in time, for the waterfalls of the terminal and the page.
import { PHASES, type PhaseName } from '../phases.ts';
import type { RequestRow } from '../row.ts';
import { isEstimated } from '../summary/verdict-words.ts';
import { decodeOffsetOf } from './join.ts';

export interface PlacedPhase {
  name: PhaseName | 'kv_transfer' | 'router';
  /** Only where the request has two legs. */
  leg?: RequestRow['leg'];
  /** Seconds from the request's start. */
  from: number;
  seconds: number;
  estimated: boolean;
}

export function placedPhases(row: RequestRow): PlacedPhase[] {
  if (!row.legs) return phasesOfLeg(row, 0);
  const [prefill, decode] = row.legs;
  const offset = decodeOffsetOf(prefill, decode);
  const router = {
    name: 'router',
    from: prefill.duration,
    seconds: offset - prefill.duration,
    estimated: false,
  } as const;
  return [
    // The prefill engine's one token is thrown away.
    ...phasesOfLeg(prefill, 0, 'prefill').filter(({ name }) => name !== 'decode'),
    ...(router.seconds > 0 ? [router] : []),
    ...phasesOfLeg(decode, offset, 'decode'),
  ];
}

function phasesOfLeg(row: RequestRow, start: number, leg?: RequestRow['leg']): PlacedPhase[] {
  const placed: PlacedPhase[] = [];
  let from = start;
  const add = (name: PlacedPhase['name'], seconds: number, estimated: boolean): void => {
    placed.push({ name, leg, from, seconds, estimated });
    from += seconds;
  };
  for (const name of PHASES) {
    const seconds = row.phases[name];
    if (seconds === undefined) continue;
    // vLLM counts a transfer as time in the queue, at the end of which it comes. Its length is the verdict's estimate.
    const transfer = name === 'queue_wait' ? Math.min(seconds, row.wait.kv_transfer ?? 0) : 0;
    add(name, seconds - transfer, transfer > 0 || isEstimated(name, row));
    if (transfer > 0) add('kv_transfer', transfer, true);
  }
  return placed;
}

/** Such as "on a", "the decode leg on b", or "the prefill leg on a, the decode leg on b". */
export function placeWords({ legs, leg, replica }: RequestRow): string | undefined {
  if (legs) return legs.map(placeWords).join(', ');
  if (leg === 'both') return `both legs, through the router ${replica ?? ''}`.trim();
  return [leg && `the ${leg} leg`, replica && `on ${replica}`].filter(Boolean).join(' ') || undefined;
}
