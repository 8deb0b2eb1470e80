import type { JSX } from 'preact';
import { KINDS, type Kind } from './model/causes.ts';

export function Mark({ kind }: { kind: Kind }): JSX.Element {
  return (
    <svg class="mark" viewBox="-6.5 -6.5 13 13" aria-hidden="true">
      <path d={KINDS[kind].path} style={{ fill: `var(--${kind})` }} />
    </svg>
  );
}
