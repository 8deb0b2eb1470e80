// Recordings of real vLLM on the rig, whose connectors wait as long as a transfer would take. The truth is the engine's log.
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { rowsOfRecordings } from '../kit/legs.ts';

const read = (name) => JSON.parse(gunzipSync(readFileSync(new URL(`recordings/${name}.json.gz`, import.meta.url))));

/** Each request's truth, and its rows from these proxies' events. */
async function replay(truths, proxies) {
  const rows = await rowsOfRecordings(
    proxies.map((events) => [...events, { type: 'flush' }].map((event) => JSON.stringify(event)).join('\n')),
  );
  return truths.map((truth) => ({ truth, rows: rows.filter(({ traceId }) => traceId === truth.id) }));
}

/** The slow requests that lost most of their wait to this cause. */
function slowFor(cause, requests) {
  const found = requests.filter(({ truth }) => truth.ttft > 0.55 && truth.seconds[cause] > 0.6 * truth.ttft);
  expect(found.length).toBeGreaterThanOrEqual(2);
  return found.map(({ truth, rows: [row] }) => ({ truth, row }));
}

test("two legs count once, with the client's TTFT and the blocker on the prefill engine", async () => {
  const { legs, truths } = read('busy_prefill');
  const requests = await replay(truths, legs);
  expect(requests.filter(({ rows }) => rows.length !== 1 || !rows[0].legs)).toEqual([]);
  for (const { truth, row } of slowFor('blocked_by_prefill', requests)) {
    expect(Math.abs(row.ttft - truth.ttft)).toBeLessThan(0.05);
    expect(row).toMatchObject({ cause: 'blocked_by_prefill', blocker: { traceId: Object.keys(truth.blockers)[0] } });
  }
});

test('before the router, no wait on the prefill engine is called frontend', async () => {
  const { events, truths } = read('busy_prefill');
  const requests = await replay(truths, [events]);
  for (const { row } of slowFor('blocked_by_prefill', requests))
    expect(row).toMatchObject({ leg: 'both', cause: 'unexplained', blocker: undefined });
});

test('a slow link between the engines is kv_transfer', async () => {
  const { legs, truths } = read('slow_link');
  for (const { row } of slowFor('kv_transfer', await replay(truths, legs)))
    expect(row).toMatchObject({ cause: 'kv_transfer', remedy: expect.stringContaining('RDMA') });
});

test.each([
  ['with', (event) => event],
  ['without', (event) => (event.sample ? { ...event, sample: { ...event.sample, kvLoading: undefined } } : event)],
])('blocks from a slow store are kv_transfer and no cache miss, %s the gauge of loads', async (_, edit) => {
  const { events, truths } = read('slow_store');
  for (const { truth, row } of slowFor('kv_transfer', await replay(truths, [events.map(edit)]))) {
    expect(row).toMatchObject({ cause: 'kv_transfer', missReason: undefined });
    expect(Math.abs(row.wait.kv_transfer - truth.seconds.kv_transfer)).toBeLessThan(0.3);
  }
});
