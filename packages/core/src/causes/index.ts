// The list of causes, and all that derives from it. docs/contributing.md walks through adding one.
import { adapterWait } from './adapter-wait.ts';
import { blockedByPrefill } from './blocked-by-prefill.ts';
import { cacheMiss } from './cache-miss.ts';
import type { CauseDefinition } from './cause.ts';
import { engineStalled } from './engine-stalled.ts';
import { frontend } from './frontend.ts';
import { grammarCompile } from './grammar-compile.ts';
import { kvPressure } from './kv-pressure.ts';
import { kvTransfer } from './kv-transfer.ts';
import { longOutput } from './long-output.ts';
import { longPrompt } from './long-prompt.ts';
import { lowAcceptance } from './low-acceptance.ts';
import { preempted } from './preempted.ts';
import { proxy } from './proxy.ts';
import { queueSaturation } from './queue-saturation.ts';
import { slowClient } from './slow-client.ts';
import { slowEngine } from './slow-engine.ts';
import { stalledByPrefill } from './stalled-by-prefill.ts';
import { unexplained } from './unexplained.ts';

/** Causes take their seconds in this order, so a narrow cause goes before a broad one, and `unexplained` goes last. */
const LIST = [
  blockedByPrefill,
  queueSaturation,
  kvPressure,
  adapterWait,
  grammarCompile,
  kvTransfer,
  cacheMiss,
  longPrompt,
  longOutput,
  stalledByPrefill,
  preempted,
  lowAcceptance,
  engineStalled,
  slowEngine,
  slowClient,
  frontend,
  proxy,
  unexplained,
];

type Stage = 'wait' | 'decode';
type NameIn<Of extends Stage> = Extract<(typeof LIST)[number], Record<Of, object>>['name'];
type Entry<Of extends Stage> = NonNullable<CauseDefinition[Of]> & { name: NameIn<Of>; label: string };

function causesOf<Of extends Stage>(stage: Of): Entry<Of>[] {
  const all: CauseDefinition[] = LIST;
  return all.flatMap(({ name, label, [stage]: own }) => (own ? [{ ...own, name, label } as Entry<Of>] : []));
}

/** Of a slow first token. */
export type Cause = NameIn<'wait'>;
export type DecodeCause = NameIn<'decode'> | 'none';
export const WAIT_CAUSES = causesOf('wait');
export const DECODE_CAUSES = causesOf('decode');
export const CAUSES = WAIT_CAUSES.map(({ name }) => name);

/** What a wait is split into. `baseline` is what its steps would have taken with no prefill in them. */
export const PARTS = [...CAUSES, 'baseline' as const];
export const WAIT_ATTRIBUTES = PARTS.map((part) => [part, `tokenwait.wait.${part}`] as const);

/** The label of each cause, and of `baseline`. */
export const PART_NAMES = Object.fromEntries([
  ...LIST.map(({ name, label }) => [name, label]),
  ['baseline', 'ordinary steps'],
]) as Record<(typeof LIST)[number]['name'] | 'baseline', string>;

export function resourceOf(cause: string | undefined): Entry<'wait'>['resource'] {
  return WAIT_CAUSES.find(({ name }) => name === cause)?.resource;
}

export function remedyFor(cause: Cause): string {
  return (WAIT_CAUSES.find(({ name }) => name === cause) ?? unexplained.wait).remedy;
}
