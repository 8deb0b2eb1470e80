import type { Label } from './table.ts';

export type Labels = Partial<Record<Label, string>>;

export const MAX_LABEL_SETS = 128;
/** The conventions' word for a value outside the known set. */
const OTHER = '_OTHER';
/** Clients choose these, or can provoke them. A server that answers to any model name makes every name a served one. */
const OPEN: Label[] = ['gen_ai_request_model', 'gen_ai_operation_name', 'error_type', 'tenant', 'holder'];
/** Control characters and lone surrogates, either of which can spoil a whole scrape. */
const UNWRITABLE = /[\p{Cc}\p{Cs}]/gu;

/** Lets one metric have `MAX_LABEL_SETS` sets of open labels, and counts later ones together. */
export function labelLimit(names: readonly Label[]): (labels: Labels) => Labels {
  const open = OPEN.filter((name) => names.includes(name));
  if (open.length === 0) return (labels) => labels;
  // A tenant is kept with all of its series or with none, or else a ratio between them would be wrong.
  const counted = names.includes('tenant') || names.includes('holder') ? open : names;
  const known = new Set<string>();
  return (given) => {
    const labels = { ...given };
    for (const name of open) labels[name] = labels[name]?.replace(UNWRITABLE, '\uFFFD');
    const key = counted.map((name) => labels[name]).join('\n');
    if (known.size < MAX_LABEL_SETS) known.add(key);
    if (known.has(key)) return labels;
    // A success must not turn into an error.
    for (const name of open) if (name !== 'error_type' || labels[name]) labels[name] = OTHER;
    return labels;
  };
}
