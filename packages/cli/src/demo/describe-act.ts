import { formatSeconds, holderWords, type RequestRow } from '@tokenwait/core';
import { waterfall } from '../waterfall.ts';

/** The waterfall and the verdict of the slowest request with the act's commonest cause, wrapped at `width`. */
export function describeAct(rows: readonly RequestRow[], width: number): string[] {
  const slow = rows.filter((row) => row.slow);
  const alike = (row: RequestRow): number => slow.filter(({ cause }) => cause === row.cause).length;
  const [shown] = rows.toSorted((a, b) => alike(b) - alike(a) || (b.ttft ?? 0) - (a.ttft ?? 0));
  if (!shown) return [];
  const { cause, evidence, blocker, holder, remedy } = shown;
  const verdict = {
    cause,
    evidence,
    blocker: blocker && `trace ${blocker.traceId}, from ${blocker.tenant}`,
    holder: holder && holderWords(holder, cause),
    remedy,
  };
  return [
    ...wrap(
      `${slow.length} of ${rows.length} requests were slow. This one, of ${shown.inputTokens} tokens, had a TTFT of ${formatSeconds(shown.ttft ?? 0)}:`,
      width,
    ),
    ...waterfall(Object.entries(shown.phases).map(([name, seconds]) => ({ name, seconds }))),
    ...Object.entries(shown.slow ? verdict : {}).flatMap(([name, text]) =>
      text ? wrap(text, width, `  ${name.padEnd(10)} `) : [],
    ),
  ];
}

/** Breaks at spaces only, so that an address or an id can still be copied. Later lines are indented past `label`. */
export function wrap(text: string, width: number, label = ''): string[] {
  const lines: string[] = [];
  for (const word of text.split(' ')) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length > 0 && longer.length <= width) lines[lines.length - 1] = longer;
    else lines.push((lines.length > 0 ? ' '.repeat(label.length) : label) + word);
  }
  return lines;
}
