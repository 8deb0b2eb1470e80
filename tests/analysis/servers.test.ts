import { type Reading, readSource } from '@tokenwait/analysis';
import { describe, expect, test } from 'vitest';
import { serveLivePage } from '../kit/live-page.ts';
import { many, row, START } from '../kit/rows.ts';
import { closedPort } from '../kit/servers.ts';
import { foreign, lines, phaseOf, read, request, traceId } from '../kit/spans.ts';
import { jaeger, type Route, serve, tempo } from './backends.ts';

const HOUR = { sinceMs: START - 1000, untilMs: START + 3_600_000 };
const FEW = many(3, (index) => request(index));
/** More than one search returns. */
const BUSY = many(520, (index) => request(index, index < 10 ? 2 : 0.125));
const AT_ONCE = BUSY.map((span) => ({ ...span, startMs: START + 100, seconds: 0.5 }));
const inOrder = ({ rows }: Reading) => rows.toSorted((a, b) => a.startMs - b.startMs);

describe.for([
  ['Jaeger 2.12', jaeger],
  ['Jaeger 2.19', (spans) => jaeger(spans, '2.19')],
  ['a Jaeger that refuses a large limit', (spans) => jaeger(spans, '2.12', 100)],
  ['Tempo', tempo],
])('%s', ([, backend]) => {
  test('gives the rows of the file, though one search cuts off the slowest', async () => {
    const reading = await readSource(await serve(backend([...BUSY, ...FEW.map(phaseOf), foreign(900)])), HOUR);
    expect(inOrder(reading)).toEqual((await read(lines(BUSY))).rows);
    expect(reading.coverage).toMatchObject({ complete: true, notes: [expect.stringContaining('No result was cut')] });
  });

  test('gives the requests that arrived in the window, and says when there are none', async () => {
    const url = await serve(backend(FEW));
    const { rows } = await readSource(url, { sinceMs: START + 1000, untilMs: START + 2000 });
    expect(rows.map((each) => each.traceId)).toEqual([traceId(1)]);
    await expect(readSource(url)).rejects.toThrow('Try an earlier --since');
  });

  test('finds one trace at any age', async () => {
    const { rows } = await readSource(await serve(backend(FEW)), { traceId: traceId(2) });
    expect(rows.map((each) => each.traceId)).toEqual([traceId(2)]);
  });
});

describe('Jaeger', () => {
  test('is incomplete where one millisecond holds more than a search returns', async () => {
    const { rows, coverage } = await readSource(await serve(jaeger(AT_ONCE, '2.12', 100)), HOUR);
    expect([rows.length, coverage.complete]).toEqual([100, false]);
    expect(coverage.notes.join(' ')).toContain('the rest are missing');
  });

  test('is searched for every service with requests, or for those that are named', async () => {
    const url = await serve(jaeger([request(0), { ...request(1), service: 'gateway' }, foreign(2)]));
    expect((await readSource(url, HOUR)).coverage.notes[0]).toContain('for gateway, tokenwait from');
    expect((await readSource(url, { ...HOUR, services: ['gateway'] })).rows).toHaveLength(1);
    await expect(readSource(url, { services: ['gate'] })).rejects.toThrow('Its services are: tokenwait, gateway, shop');
  });

  test('says when it is empty', async () =>
    expect(readSource(await serve(jaeger([])))).rejects.toThrow('no service in Jaeger has spans'));
});

describe('Tempo', () => {
  test('is asked for more where one second is full', async () => {
    const { rows, coverage } = await readSource(await serve(tempo(AT_ONCE)), HOUR);
    expect([rows.length, coverage.complete]).toEqual([520, true]);
  });

  test.for([
    ['the rest are missing', tempo(AT_ONCE, { maxLimit: 500 })],
    ['left 1 search unfinished', tempo(FEW, { completedJobs: 1 })],
    ['listed 1 trace that it then did not have', tempo(FEW, { lost: traceId(1) })],
  ])('is incomplete, and says why: %s', async ([words, route]) => {
    const { coverage } = await readSource(await serve(route), HOUR);
    expect(coverage.complete).toBe(false);
    expect(coverage.notes.join(' ')).toContain(words);
  });

  test('is read over a longer window than it allows', async () => {
    const { rows } = await readSource(await serve(tempo(FEW)), { ...HOUR, sinceMs: START - 30 * 86_400_000 });
    expect(rows).toHaveLength(3);
  });

  test("a service's name stays text in the query", async () => {
    let query = '';
    const url = await serve((url, headers) => {
      query = url.searchParams.get('q') ?? query;
      return tempo(FEW)(url, headers);
    });
    await readSource(url, { ...HOUR, services: ['a" } || { "\\'] });
    expect(query).toContain(String.raw`(resource.service.name = "a\" } || { \"\\") }`);
  });
});

describe('a server', () => {
  const guarded: Route = (url, headers) =>
    headers.authorization === 'Bearer right' ? jaeger(FEW)(url, headers) : [401, `bad token ${headers.authorization}`];

  test('gets the headers, and a refused credential is never shown', async () => {
    const url = await serve(guarded);
    expect((await readSource(url, { ...HOUR, headers: { authorization: 'Bearer right' } })).rows).toHaveLength(3);
    const { message } = await readSource(url, { headers: { authorization: 'Bearer s3cret' } }).catch((error) => error);
    expect(message).toMatch(/401.*--header/);
    expect(message).not.toContain('s3cret');
  });

  test('cannot send the headers elsewhere with a redirect', async () => {
    let visits = 0;
    const elsewhere = await serve(() => [200, { visits: ++visits }]);
    const url = await serve(() => [302, '', { location: elsewhere.href }]);
    await expect(readSource(url)).rejects.toThrow('Redirects are not followed');
    expect(visits).toBe(0);
  });

  test('is read under a base path, and asked again when it is busy', async () => {
    let searches = 0;
    const url = await serve((url, headers) => {
      if (!url.pathname.startsWith('/tracing/')) return [404, ''];
      url.pathname = url.pathname.replace('/tracing', '');
      return url.pathname === '/api/v3/traces' && searches++ === 0 ? [429, ''] : jaeger(FEW)(url, headers);
    });
    expect((await readSource(new URL('/tracing/', url), HOUR)).rows).toHaveLength(3);
  });

  test('that fails part-way gives an error, not a part of the answer', async () => {
    const url = await serve((url, headers) =>
      url.pathname.endsWith(traceId(1)) ? [500, 'block not readable'] : tempo(FEW)(url, headers),
    );
    await expect(readSource(url, HOUR)).rejects.toThrow('500 (block not readable)');
  });

  test('that is something else, or is not there, is refused with advice', async () => {
    await expect(readSource(await serve(() => [200, '<html>']))).rejects.toThrow("not a proxy's admin port");
    await expect(readSource(new URL(await closedPort()))).rejects.toThrow('nothing listens there');
  });
});

describe('a running proxy', () => {
  async function proxyWith(rows, open = []): Promise<URL> {
    return new URL((await serveLivePage(rows, { open: () => open })).url);
  }

  test('gives every page of its requests, and those that still wait, unless they have ended meanwhile', async () => {
    const rows = many(1100, row);
    const open = [1099, 1100].map((index) => row(index, { outcome: 'open', stage: 'waiting' }));
    const reading = await readSource(await proxyWith(rows, open));
    expect(reading).toMatchObject({ rows: [...rows, open[1]], coverage: { complete: true } });
    expect(reading.coverage.notes.join(' ')).toMatch(/provisional for 1 request/);
  });

  test('is incomplete where it has forgotten requests of the window', async () => {
    const page = { requests: [row(10), row(11)], next: 12, total: 12, forgotten: 10 };
    const url = await serve(() => [200, page]);
    expect((await readSource(url)).coverage.notes).toContain('The proxy has forgotten its oldest 10 requests.');
    expect((await readSource(url, { sinceMs: START + 10_500 })).coverage.complete).toBe(true);
  });

  test('says when it has served nothing', async () =>
    expect(readSource(await proxyWith([]))).rejects.toThrow('lists no request yet'));
});
