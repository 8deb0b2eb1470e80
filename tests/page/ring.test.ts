import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { RowRing } from '../../packages/proxy/src/worker/row-ring.ts';
import { serveLivePage } from '../kit/live-page.ts';
import { many, row } from '../kit/rows.ts';

test('the ring gives back any run of its newest rows exactly', () => {
  const some = fc.nat(400);
  const property = fc.property(some, some, some, some, (total, maxRows, skip, length) => {
    const ring = new RowRing({ maxRows: maxRows + 1, maxBytes: 1e9 });
    const rows = many(total, (index) => row(index, { tenant: `line\nbreak \ud800 ${index}`, ttft: index / 7 }));
    for (const each of rows) ring.add(each);
    expect([ring.total, ring.forgotten]).toEqual([total, Math.max(0, total - maxRows - 1)]);
    const from = Math.min(ring.forgotten + skip, total);
    const to = Math.min(from + length, total);
    expect(ring.read(from, to).map((json) => JSON.parse(json))).toEqual(rows.slice(from, to));
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('long names make the ring forget sooner, not grow', () => {
  const ring = new RowRing({ maxRows: 50_000, maxBytes: 100_000 });
  const rows = many(2000, (index) => row(index, { tenant: randomBytes(200).toString('base64') }));
  for (const each of rows) ring.add(each);
  expect(ring.total - ring.forgotten).toBeGreaterThan(200);
  expect(ring.total - ring.forgotten).toBeLessThan(100_000 / 200);
  expect(ring.read(ring.forgotten, 2000).map((json) => JSON.parse(json))).toEqual(rows.slice(ring.forgotten));
});

test('the admin port serves the page under a strict policy, and its rows in pages', async () => {
  const rows = many(620, row);
  const { url } = await serveLivePage(rows);

  const { headers } = await fetch(url);
  expect(headers.get('content-type')).toBe('text/html; charset=utf-8');
  expect(headers.get('content-security-policy')?.replace(/'sha256-\S+?'/g, 'HASH')).toBe(
    "default-src 'none'; script-src HASH; style-src HASH; img-src data:; worker-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  );
  const after = async (text: string): Promise<unknown> => (await fetch(`${url}/api/requests?after=${text}`)).json();
  const place = { total: 620, forgotten: 0, startedMs: expect.any(Number) };
  expect(await after('soon')).toEqual({ requests: rows.slice(0, 500), next: 500, ...place });
  expect(await after('510')).toEqual({ requests: rows.slice(510), next: 620, ...place });
  expect(await after('9000')).toEqual({ requests: [], next: 620, ...place });
});
