import { type Report, waitEndOf } from '@tokenwait/core';
import { formatSeconds } from './terminal.ts';

export function slowLine({ record, phases }: Report): string {
  const wait = formatSeconds((waitEndOf(record) ?? record.endedAt) - record.startedAt);
  const ttft = record.firstTokenAt === undefined ? `no token after ${wait} (${record.outcome})` : `TTFT ${wait}`;
  const parts = phases
    .filter(({ name, from, to }) => name !== 'decode' && to - from >= 0.001)
    .map(({ name, from, to }) => `${name} ${formatSeconds(to - from)}`);
  const who = [record.model, record.replica && `on ${record.replica}`].filter(Boolean).join(' ');
  return `slow: ${ttft} [${parts.join(', ')}] ${who} trace ${record.traceId}`;
}
