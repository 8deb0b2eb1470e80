import { createHash } from 'node:crypto';
import { type RequestRow, slowReplicasOf, wasteOf } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { ObjectStore } from '../../packages/analysis/src/memory/object-store.ts';
import { PackedRow } from '../../packages/analysis/src/memory/packed-row.ts';
import { STREAM } from '../kit/client.ts';
import { run } from '../kit/command.ts';
import { proxyTo } from '../kit/proxy.ts';
import { DONE, data, finish, text, VLLM_ROLE } from '../kit/replies.ts';
import { many, queued, row } from '../kit/rows.ts';
import { mockVllm, streams } from '../kit/servers.ts';
import { lines, request, saved } from '../kit/spans.ts';

async function explain(...args: string[]): Promise<string> {
  const { stdout, exitCode } = run(['explain', ...args]);
  expect(await exitCode).toBe(0);
  return stdout.items.join('\n');
}

describe('growing histories across two sidecars', () => {
  const prose = (seed: string, bytes: number): string =>
    createHash('shake256', { outputLength: bytes / 2 })
      .update(seed)
      .digest('hex');

  /** Plays three agents' turns through two proxies. Each request then takes a second for every 1,000 tokens computed. */
  async function play(replicaOf: (agent: number, turn: number) => number, keys = ['ours', 'ours']) {
    let usage = {};
    const vllm = await mockVllm((seen) =>
      streams(VLLM_ROLE, text('Hi'), finish(), data({ choices: [], usage }), DONE)(seen),
    );
    const proxies = await Promise.all(keys.map((fleetKey) => proxyTo([vllm.url], { telemetry: { fleetKey } })));
    const order: number[] = [];
    let truth = 0;
    for (const agent of [0, 1, 2]) {
      const [messages, cached] = [[] as object[], [0, 0]];
      for (let turn = 0, tokens = 0; turn < 6; turn++) {
        const [replica, served, added] = [replicaOf(agent, turn), tokens, 1500 - 150 * turn];
        // Texts differ in their bytes to a token, and the same tool result comes again and again.
        messages.push({
          role: 'user',
          content: prose(turn === 3 || turn === 5 ? 'again' : `${agent} ${turn}`, added * (turn % 2 ? 2 : 6)),
        });
        tokens += added;
        usage = {
          prompt_tokens: tokens,
          completion_tokens: 1,
          prompt_tokens_details: { cached_tokens: cached[replica] },
        };
        truth += served - cached[replica];
        cached[replica] = tokens;
        order.push(replica);
        await proxies[replica].call({ ...STREAM, messages }).reply;
      }
    }
    const traces = await Promise.all(proxies.map((proxy) => proxy.traces()));
    const spans = order.map((replica, index) => {
      const { attributes } = traces[replica].shift();
      const seconds =
        (attributes['gen_ai.usage.input_tokens'] - attributes['gen_ai.usage.cache_read.input_tokens']) / 1000;
      return request(10 * index, seconds, {
        ...Object.fromEntries(
          Object.entries(attributes).filter(([name]) => /usage|fingerprints|prefix_cache/.test(name)),
        ),
        'tokenwait.replica': `sidecar-${replica}`,
        'tokenwait.cause': 'long_prompt',
        'tokenwait.phase.prefill': seconds,
        'tokenwait.wait.queue_saturation': 0,
        'tokenwait.wait.long_prompt': seconds - 0.0625,
      });
    });
    return {
      truth,
      files: [0, 1].map((replica) => saved(lines(spans.filter((_, index) => order[index] === replica)))),
    };
  }

  test('are cache misses under round-robin, with the tokens that the other replica had computed', async () => {
    const { truth, files } = await play((_, turn) => turn % 2);
    const [json, words] = await Promise.all([explain(...files, '--json'), explain(...files)]);
    expect(JSON.parse(json)).toMatchObject({
      cause: 'cache_miss',
      remedy: expect.stringContaining('Route requests that share a prefix'),
      waste: { recomputedTokens: { changed: 0, evicted: 0, other_replica: truth } },
    });
    expect(words).toMatch(/Prefixes that another replica had served +≈ 18,000 tokens +\d+% of the engine's time/);
  });

  test('waste nothing under sticky routing', async () => {
    const { cause, waste } = JSON.parse(await explain(...(await play((agent) => agent % 2)).files, '--json'));
    expect([cause, waste.recomputedTokens]).toMatchObject([
      'long_prompt',
      { changed: 0, evicted: 0, other_replica: 0 },
    ]);
  });

  test('cannot be compared under different keys, and the answer says so', async () => {
    const { files } = await play((_, turn) => turn % 2, ['ours', 'theirs']);
    expect(await explain(...files)).toMatch(/different keys \(sidecar-0; sidecar-1\).*TOKENWAIT_FLEET_KEY/);
  });
});

test('clients that leave in the middle of an answer are charged with their tokens and their slots', async () => {
  const left = {
    'tokenwait.outcome': 'client_closed',
    'gen_ai.usage.output_tokens': undefined,
    'tokenwait.cut_tokens': 150,
  };
  const spans = many(4, (index) => request(10 * index, 0.125, index === 0 ? left : {}));
  spans[0].seconds += 2;
  const file = saved(lines(spans));
  const { waste } = JSON.parse(await explain(file, '--json'));
  expect(waste).toMatchObject({
    abandonedTokens: 150,
    abandonedAnswers: 1,
    engineShare: { abandoned: expect.closeTo(0.5) },
  });
  expect(await explain(file)).toMatch(/Answers whose client left \(1\) +≈ 150 tokens +50% of the engine's time/);
});

test('a selection has its own waste, as a share of all that its engine did meanwhile', () => {
  const evicted = { tenant: 'rag', recomputed: { evicted: 500 }, wait: { cache_miss: 0.27 } };
  const all = many(9, (index) => row(index, index === 2 || index === 5 ? evicted : {}));
  const { recomputedTokens, engineShare } = wasteOf(
    all.filter(({ tenant }) => tenant === 'rag'),
    all,
  );
  expect([recomputedTokens.evicted, engineShare.evicted]).toEqual([1000, expect.closeTo(0.25)]);
});

test('a replica that is slower than its siblings is named, and one that is only busier is not', () => {
  const on = (replica: string, fields: Partial<RequestRow>) =>
    many(20, (index) => row(index, { replica, itl: 0.02, running: 4, ...fields }));
  const rows = [
    ...on('a', {}),
    ...on('b', {}),
    ...on('busy', { itl: 0.05, running: 60 }),
    ...on('slow', { itl: 0.06, phases: { prefill: 0.12 } }),
  ];
  expect(slowReplicasOf(rows)).toEqual([{ replica: 'slow', prefill: expect.closeTo(3), decode: expect.closeTo(3) }]);
});

describe('many requests', () => {
  test('read back as they were, packed and then revised', () => {
    const store = new ObjectStore();
    const rows = many(5000, (index) =>
      queued(index / 7, {
        evidence: `é ${index}`,
        requestId: `${index}.-1_-0${'-.'.slice(index % 3)}`,
        inputTokens: 14 * index,
        throttleReasons: ['hot'],
        itl: 2 ** 31 + index,
      }),
    );
    const packed = rows.map((each) => PackedRow.of(store, each));
    for (const changes of [{ slow: false, missReason: 'evicted' }, { evidence: undefined }]) {
      PackedRow.assign(packed[4999], changes);
      Object.assign(rows[4999], changes);
    }
    expect(JSON.stringify(packed)).toBe(JSON.stringify(rows));
    expect({ ...packed[4999] }).toEqual(rows[4999]);
  });

  test('that would not fit are refused, with the limit and what to do', async () => {
    const file = saved(
      lines(many(100_000, (index) => ({ ...request(index), attributes: { 'tokenwait.outcome': 'ok' } }))),
    );
    const { stderr, exitCode } = run(['explain', file], {
      NODE_OPTIONS: '--max-old-space-size=64 --max-semi-space-size=1',
    });
    expect(await exitCode).toBe(2);
    expect(stderr.items.join()).toMatch(/would not fit into the 67 MiB of memory .* --since and --until/);
  });
});
