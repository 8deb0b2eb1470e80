import { createHash } from 'node:crypto';
import { JsonBody } from '@tokenwait/wire';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type Chunks, PrefixIndex } from './prefix-index.ts';
import { PromptKey } from './prompt-key.ts';
import { promptTextOf } from './prompt-text.ts';

// A fixed key makes the cuts, and the rare clash of two slots, repeat.
const KEY = new PromptKey('test');
const RUNS = { seed: 1, numRuns: 20 };
const MAX_CHUNK = 2048;

const prose = (seed: number, bytes: number): string =>
  createHash('shake256', { outputLength: bytes / 2 })
    .update(String(seed))
    .digest('hex');

function chunksOf(index: PrefixIndex, contents: string[], scope = ''): Chunks {
  const [body, bytes] = [new JsonBody(), JSON.stringify({ messages: contents.map((content) => ({ content })) })];
  for (let at = 0; at < bytes.length; at += 1000) body.push(Buffer.from(bytes.slice(at, at + 1000)));
  return index.chunk(body, promptTextOf(body, 'chat'), scope).chunks;
}

function served(contents: string[], replica = 0): PrefixIndex {
  const index = new PrefixIndex(KEY);
  index.remember(chunksOf(index, contents), replica, 7);
  return index;
}

test('a prompt that goes on from an earlier one counts all of that as served here, where a miss is an eviction', () => {
  fc.assert(
    fc.property(fc.nat(), fc.integer({ min: 1, max: 5000 }), (seed, half) => {
      const system = prose(seed, 2 * half);
      const index = served([system]);
      expect(index.lookUp(chunksOf(index, [system, prose(seed + 1, 600)]), 0)).toEqual({
        serial: 1,
        prefixHere: 2 * half,
        servedAt: 7,
        prefixAnywhere: 2 * half,
        seen: 2 * half,
        partsAt: { message: 1, offset: 0 },
      });
    }),
    RUNS,
  );
});

test('a prefix that an earlier prompt has taken to this replica is pending there, until that prompt has a token', () => {
  const [index, system] = [new PrefixIndex(KEY), prose(1, 4000)];
  const [first, second] = [2, 3].map((seed) => chunksOf(index, [system, prose(seed, 600)]));
  expect(index.lookUp(first, 0).pending).toBeUndefined();
  expect(index.lookUp(second, 0)).toMatchObject({ prefixHere: 0, seen: 0, pending: { bytes: 4000, follows: 1 } });
  expect(index.lookUp(second, 1).pending).toBeUndefined();
  index.remember(first, 0, 7);
  const third = index.lookUp(chunksOf(index, [system, prose(4, 600)]), 0);
  expect([third.prefixHere, third.pending]).toEqual([4000, undefined]);
});

test('a prompt that other replicas served counts as served, but not here', () => {
  const prompt = [prose(1, 4000)];
  const index = served(prompt, 31);
  index.remember(chunksOf(index, prompt), 1, 7);
  expect(index.lookUp(chunksOf(index, prompt), 0)).toEqual({
    serial: 1,
    prefixHere: 0,
    prefixAnywhere: 4000,
    seen: 4000,
  });
  expect([1, 31].map((replica) => index.lookUp(chunksOf(index, prompt), replica).prefixHere)).toEqual([4000, 4000]);
});

test('an insertion ends the prefix near where it is, and the text after it still counts as seen', () => {
  fc.assert(
    fc.property(fc.nat(), fc.nat(19_000), (seed, at) => {
      const system = prose(seed, 20_000);
      const index = served([system]);
      const reuse = index.lookUp(chunksOf(index, [`${system.slice(0, at)} It is 12:01. ${system.slice(at)}`]), 0);
      expect(reuse.prefixHere).toBeLessThanOrEqual(at);
      expect(reuse.prefixHere).toBeGreaterThan(at - MAX_CHUNK);
      expect(reuse.partsAt).toEqual({ message: 0, offset: reuse.prefixHere });
      expect(reuse.seen).toBeGreaterThan(20_000 - 2 * MAX_CHUNK);
    }),
    RUNS,
  );
});

test('a change of any one byte ends the prefix before it', () => {
  const system = prose(1, 1500);
  const index = served([system]);
  for (let at = 0; at < system.length; at++) {
    const changed = `${system.slice(0, at)}z${system.slice(at + 1)}`;
    expect(index.lookUp(chunksOf(index, [changed]), 0).prefixHere).toBeLessThanOrEqual(at);
  }
});

test('messages in another order are seen, but are no prefix', () => {
  const [first, second] = [prose(1, 3000), prose(2, 3000)];
  const index = served([first, second]);
  expect(index.lookUp(chunksOf(index, [second, first]), 0)).toMatchObject({ prefixAnywhere: 0, seen: 6000 });
});

test('neither another scope nor another prompt matches at all', () => {
  fc.assert(
    fc.property(fc.nat(), fc.string({ minLength: 1 }), (seed, scope) => {
      const index = served([prose(seed, 4000)]);
      const nothing = {
        serial: expect.any(Number),
        prefixHere: 0,
        prefixAnywhere: 0,
        seen: 0,
        partsAt: { message: 0, offset: 0 },
      };
      expect(index.lookUp(chunksOf(index, [prose(seed, 4000)], scope), 0)).toEqual(nothing);
      expect(index.lookUp(chunksOf(index, [prose(seed + 1, 4000)]), 0)).toEqual(nothing);
    }),
    RUNS,
  );
});

test('no more than 1 MiB of a prompt is hashed', () => {
  const prompt = [prose(1, 700_000), prose(2, 700_000)];
  const index = served(prompt);
  const bytes = index.lookUp(chunksOf(index, prompt), 0).prefixHere;
  expect(bytes).toBeGreaterThan(2 ** 20 - MAX_CHUNK);
  expect(bytes).toBeLessThanOrEqual(2 ** 20);
});
