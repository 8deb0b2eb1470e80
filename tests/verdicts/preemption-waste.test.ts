import { rowOf, wasteOf } from '@tokenwait/core';
import { expect, test } from 'vitest';
import { CARDS, chats, simulate, track } from '../kit/virtual-engine.ts';

const card = CARDS['a fast card with large batches'];
const calls = [
  ...chats(0, 10, 5),
  ...[4, 7].map((at) => ({ at, tokens: 4000, output: 5 })),
  { at: 12, tokens: 50, output: 1500 },
  { at: 12.1, tokens: 5000, output: 600 },
  { name: 'victim', at: 12.5, tokens: 5000, output: 600 },
];

function wasteWith(kvTokens: number) {
  const { spans } = track(simulate({ ...card, limits: { ...card.limits, kvTokens } }, calls));
  const { 'tokenwait.ttft': ttft, 'tokenwait.phase.decode': decode } = spans.get('victim');
  return wasteOf([rowOf({ traceId: 'a', spanId: 'b', startMs: 1000, duration: ttft + decode }, spans.get('victim'))]);
}

test('what a preempted stream computes again is waste, and with room in the KV cache there is none', () => {
  // The other two streams each make about 280 tokens while it is out, and those take its blocks from the prefix cache.
  const { preemptedTokens, engineShare } = wasteWith(11_000);
  expect(preemptedTokens).toBeGreaterThan(0.8 * 560);
  expect(preemptedTokens).toBeLessThan(1.2 * 560);
  expect(engineShare.preempted).toBeGreaterThan(0);
  expect(wasteWith(20_000)).toMatchObject({ preemptedTokens: 0, engineShare: { preempted: 0 } });
});
