// Where vLLM's spans, Jaeger, Tempo and the Collector's files are not as their documentation suggests.
import { execSync } from 'node:child_process';
import { readSource } from '@tokenwait/analysis';
import { describe, expect, test } from 'vitest';
import { many, START } from '../kit/rows.ts';
import { engineSpan, lines, otlp, phaseOf, read, request, saved, traceId } from '../kit/spans.ts';
import { jaeger, type Route, serve, tempo } from './backends.ts';

const HOUR = { sinceMs: START - 1000, untilMs: START + 3_600_000 };

describe("vLLM's own spans", () => {
  const uuid = (index: number) => `0000000${index}-0000-4000-8000-000000000000`;
  /** A short prompt waits for a long one, and the two came through different processes. */
  const spans = [
    ...many(20, (index) => engineSpan(index, { at: 3 * index })),
    engineSpan(20, { at: 100, prompt: 20_000, prefill: 2 }),
    engineSpan(21, { at: 100.2, queue: 1.8 }),
  ];
  function readFrom(resourceOf: (process: number) => Record<string, string>) {
    const documents = spans.map((span, index) => {
      const document = otlp([span]);
      for (const [key, stringValue] of Object.entries(resourceOf(index % 4)))
        document.resourceSpans[0].resource.attributes.push({ key, value: { stringValue } });
      return JSON.stringify(document);
    });
    return read(documents.join('\n'));
  }

  test('from the four API servers of one engine are one engine', async () => {
    const { rows, coverage } = await readFrom((n) => ({
      'service.instance.id': uuid(n),
      'vllm.process_id': `${70 + n}`,
    }));
    expect(rows.find((row) => row.traceId === traceId(21))).toMatchObject({
      replica: 'vllm',
      blocker: { traceId: traceId(20) },
    });
    expect(coverage.notes.join(' ')).toContain('4 processes with a random service.instance.id');
  });

  test.each([
    ['pods', (n) => ({ 'service.instance.id': uuid(n), 'k8s.pod.name': `pod-${n}` }), 4],
    ['instances with given names', (n) => ({ 'service.instance.id': `gpu-${n}` }), 4],
    ['containers, which share a process id', (n) => ({ 'service.instance.id': uuid(n), 'vllm.process_id': '1' }), 4],
    [
      'restarts in one pod',
      (n) => ({ 'service.instance.id': uuid(n), 'vllm.process_id': '1', 'k8s.pod.name': 'a' }),
      1,
    ],
  ])('from four %s are told apart or joined', async (_, resourceOf, engines) => {
    expect(new Set((await readFrom(resourceOf)).rows.map(({ replica }) => replica)).size).toBe(engines);
  });

  test.each([
    ['four choices', () => 'chatcmpl-a', 0, 1],
    ['four choices, as older versions name them', (n) => `${n}_chatcmpl-a`, 0, 1],
    ['four choices on the Responses route', () => 'resp_a', 0, 1],
    ['two choices of two prompts', (n) => `cmpl-a-${n >> 1}`, 0.02, 1],
    ['four requests whose client reuses its id', () => 'chatcmpl-a', 0.05, 4],
  ])('that each say n = 1 are counted by request: %s', async (_, idOf, apart, requests) => {
    const sequences = many(4, (n) =>
      engineSpan(n, { at: n * apart }, { 'gen_ai.request.id': idOf(n), 'gen_ai.request.n': 1 }),
    );
    expect((await read(lines(sequences))).rows).toHaveLength(requests);
  });
});

test('Jaeger on Cassandra, whose limit is on spans and whose bounds are exclusive, gives every request', async () => {
  const spans = many(300, (index) => request(index)).flatMap((parent) => [
    parent,
    ...many(6, (phase) => ({ ...phaseOf(parent), spanId: `${phase + 1}${parent.spanId.slice(1)}` })),
  ]);
  const cassandra: Route = (url, headers) => {
    if (url.pathname !== '/api/v3/traces') return jaeger(spans)(url, headers);
    const [min, max, limit] = ['start_time_min', 'start_time_max', 'num_traces'].map((name) =>
      url.searchParams.get(`query.${name}`),
    );
    const inside = spans.filter(({ startMs }) => startMs > Date.parse(min) && startMs < Date.parse(max));
    const ids = new Set(inside.slice(-3 * Number(limit)).map((span) => span.traceId));
    return jaeger(spans.filter((span) => ids.has(span.traceId)))(url, headers);
  };
  const { rows, coverage } = await readSource(await serve(cassandra), { sinceMs: START, untilMs: START + 300_000 });
  expect([rows.length, coverage.complete]).toEqual([300, true]);
});

describe('Tempo', () => {
  test.for([600, 10])(
    '3, which leaves out the newest 30 s, is read up to them, over the last %i s',
    async (seconds) => {
      const now = Date.now();
      const spans = many(510, (index) => ({ ...request(index), startMs: now - 32_000 - index * 10, seconds: 0.2 }));
      const starts: number[] = [];
      const url = await serve((url, headers) => {
        if (url.pathname !== '/api/search') return tempo(spans)(url, headers);
        const cutoff = Math.floor(Date.now() / 1000) - 30;
        starts.push(Number(url.searchParams.get('start')) - cutoff);
        url.searchParams.set('end', String(Math.min(cutoff, Number(url.searchParams.get('end')))));
        return tempo(spans)(url, headers);
      });
      const reading = readSource(url, { sinceMs: now - seconds * 1000 });
      const said = await reading.then(
        ({ rows, coverage }) => `${rows.length} ${coverage.complete} ${coverage.notes.join(' ')}`,
        (error) => error.message,
      );
      expect(said).toMatch(seconds === 600 ? /^510 false .*the newest 30 s/ : /none between.*the newest 30 s/);
      expect(Math.max(...starts)).toBeLessThan(0);
    },
  );

  test.for([422, 400, 500])('refuses one large trace with %i, which is skipped and counted', async (status) => {
    const url = await serve((url, headers) =>
      url.pathname.endsWith(traceId(1))
        ? [status, 'trace exceeds max size (max bytes: 5000000)']
        : tempo(many(3, (index) => request(index)))(url, headers),
    );
    const { rows, coverage } = await readSource(url, HOUR);
    expect([rows.length, coverage.complete]).toEqual([2, false]);
    expect(coverage.notes.join(' ')).toContain('Skipped 1 trace that Tempo refused as too large');
  });
});

test("the command that is advised for the Collector's zstd files gives the bare frames", async () => {
  const frames = ['28b52ffd0a00', '28b52ffd010203'];
  const file = Buffer.from(`00000006${frames[0]}00000007${frames[1]}`, 'hex');
  const { message } = await read(file).catch((error) => error);
  const [, unframe] = /with: (.*) < FILE \| zstdcat \| tokenwait explain -$/.exec(message);
  expect(execSync(`${unframe} < '${saved(file)}'`).toString('hex')).toBe(frames.join(''));
});
