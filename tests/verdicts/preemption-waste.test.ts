import { rowOf, sum, wasteOf } from '@tokenwait/core';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Scheduler } from '../../packages/core/src/simulator/scheduler.ts';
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

test('streams that resume in one step share its time, and do not each claim all of it', () => {
  const crowd = [...Array(16).keys()].map((index) => ({ at: 12.5 + index / 20, tokens: 150, output: 600 }));
  const all = [...calls.slice(0, -2), { at: 12.1, tokens: 5000, output: 500 }, ...crowd];
  const steps = vi.spyOn(Scheduler.prototype, 'startStep');
  onTestFinished(() => steps.mockRestore());
  const { spans } = track(simulate({ ...card, limits: { ...card.limits, kvTokens: 13_000 } }, all));
  const truth =
    sum(steps.mock.results.map(({ value }) => value?.prefillTokens ?? 0)) - sum(all.map(({ tokens }) => tokens));
  const found = sum([...spans.values()].map((span) => span['tokenwait.preempted.tokens'] ?? 0));
  expect(found / truth).toBeGreaterThan(0.8);
  expect(found / truth).toBeLessThan(1.1);
});
