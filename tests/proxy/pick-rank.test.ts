import { expect, test } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { setUp } from '../kit/proxy.ts';
import { HELLO, streams } from '../kit/servers.ts';

const HEADER = 'x-data-parallel-rank';
const pageOf = (ranks: number[]) => ranks.map((rank) => `vllm:num_requests_running{engine="${rank}"} 0\n`).join('');

async function withRanks(ranks: number[], pickRank: boolean) {
  const { vllm, proxy } = await setUp(undefined, { pickRank });
  const show = async (page: string) => {
    await vllm.showMetrics(page);
    // The worker's answer brings its state to the forwarding thread.
    await (await fetch(`${proxy.adminUrl}/metrics`)).text();
  };
  await show(pageOf(ranks));
  const open = async (headers = {}) => {
    const { reply } = proxy.call(STREAM, { headers });
    const seen = await vllm.requests.next();
    return { rank: seen.request.headers[HEADER], end: () => Promise.all([streams(...HELLO)(seen), reply]) };
  };
  return { proxy, open, show };
}

test('--pick-rank names the rank with the fewest open requests, keeps a client’s own choice, and spans say which', async () => {
  const { proxy, open } = await withRanks([4, 5], true);
  const requests = [await open({ [HEADER]: '0' }), await open({ [HEADER]: '0' }), await open(), await open()];
  await Promise.all([requests[0].end(), requests[1].end()]);
  requests.push(await open(), await open());
  await Promise.all(requests.slice(2).map(({ end }) => end()));
  expect(requests.map(({ rank }) => rank)).toEqual(['0', '0', '1', '1', '0', '0']);
  // The header counts the ranks behind one port, and spans have vLLM's own numbers.
  expect((await proxy.traces()).map(({ attributes }) => attributes['tokenwait.engine'])).toEqual([4, 4, 5, 5, 4, 4]);
});

test.each([
  ['by default', [0, 1], false],
  ['on a server with one engine', [0], true],
])('no rank is picked %s', async (_, ranks, pickRank) => {
  const request = await (await withRanks(ranks, pickRank)).open();
  await request.end();
  expect(request.rank).toBeUndefined();
});

test('no rank is picked while /metrics fails, since vLLM may come back with fewer', async () => {
  const { open, show } = await withRanks([0, 1], true);
  await show('');
  const request = await open();
  await request.end();
  expect(request.rank).toBeUndefined();
});
