import { CAUSES, type Cause, causeWords, hasFailed, PART_NAMES, type RequestRow, WAIT_CAUSES } from '@tokenwait/core';

export type Kind = Cause | 'none' | 'failed';

function capitalized(label: string): string {
  return label.charAt(0).toUpperCase() + label.slice(1);
}

/** How each kind of request is drawn. A cause brings its own label, colour and shape. */
export const KINDS = Object.fromEntries([
  [
    'none',
    {
      label: 'Not slow',
      colour: 'light-dark(#8793a5, #6f7c90)',
      path: 'M-2.4 0a2.4 2.4 0 1 0 4.8 0a2.4 2.4 0 1 0-4.8 0z',
    },
  ],
  [
    'failed',
    {
      label: 'Failed',
      colour: 'light-dark(#d4111c, #ff5c5c)',
      // A no-entry sign.
      path: 'M-5.2 0a5.2 5.2 0 1 0 10.4 0a5.2 5.2 0 1 0-10.4 0zM-3.3-1.1h6.6v2.2h-6.6z',
    },
  ],
  ...WAIT_CAUSES.map(({ name, label, mark: { light, dark, path } }) => [
    name,
    { label: capitalized(label), colour: `light-dark(${light}, ${dark})`, path },
  ]),
]) as Record<Kind, { label: string; colour: string; path: string }>;

export function labelOfPart(part: string): string {
  return Object.hasOwn(PART_NAMES, part) ? capitalized(PART_NAMES[part as keyof typeof PART_NAMES]) : part;
}

/** Drawn above a mark: the request ended with no token, so its true wait is somewhere higher. */
export const LOWER_BOUND_PATH = 'M0-6v-7M-2.6-10.2 0-13l2.6 2.8';

const KNOWN = new Set<string | undefined>(CAUSES);

/** A file from a later release may hold a cause that this one has no name for. */
function causeOf({ cause, slow }: RequestRow): Cause | 'none' {
  if (KNOWN.has(cause)) return cause as Cause;
  return slow ? 'unexplained' : 'none';
}

export const kindOf = (row: RequestRow): Kind => (hasFailed(row) ? 'failed' : causeOf(row));

export function labelOf(row: RequestRow): string {
  const cause = causeOf(row);
  if (hasFailed(row)) return `Failed: ${cause === 'none' ? row.outcome.replace('_', ' ') : PART_NAMES[cause]}`;
  if (row.slow === undefined && cause === 'none') return row.outcome === 'open' ? 'Still open' : 'No verdict';
  return verdictLabel(cause, row.confidence, row.wait);
}

export function verdictLabel(
  kind: Cause | 'none',
  confidence: number | undefined,
  seconds: RequestRow['wait'],
): string {
  return kind === 'none' ? KINDS.none.label : capitalized(causeWords(kind, confidence, seconds));
}
