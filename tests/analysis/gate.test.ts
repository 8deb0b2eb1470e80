import { checkLimit, diffRows } from '@tokenwait/core';
import { describe, expect, test } from 'vitest';
import { limit } from '../../packages/cli/src/settings/limit.ts';
import { finished } from '../kit/command.ts';
import { many, row } from '../kit/rows.ts';
import { lines, request, saved } from '../kit/spans.ts';
import { seeded } from '../kit/virtual-engine.ts';

const ERROR_500 = {
  'tokenwait.outcome': 'upstream_error',
  'tokenwait.ttft': undefined,
  'tokenwait.ttft_lower_bound': 0.002,
  'tokenwait.itl.mean': undefined,
};
const fileOf = (ttft, attributes = (_index) => ({})) =>
  saved(lines(many(200, (index) => request(index, ttft, { 'tokenwait.itl.mean': 0.028, ...attributes(index) }))));

describe('diff --fail-on-regression', () => {
  test.each([
    ['failures', (index) => (index % 2 ? ERROR_500 : {}), 'Failures rose from 0% to 50% of the requests.'],
    ['itl', () => ({ 'tokenwait.itl.mean': 0.103 }), 'P50 ITL rose from 28.0 ms to 103 ms.'],
  ])('fails on a rise in %s, and says that before it says that P99 TTFT fell', async (name, change, sentence) => {
    const args = ['diff', fileOf(0.25), fileOf(0.125, change), '--fail-on-regression'];
    const [text, json] = await Promise.all([finished(args), finished([...args, '--json'])]);
    expect([text.code, json.code]).toEqual([1, 1]);
    expect(text.out).toMatch(new RegExp(`^${sentence} P99 TTFT fell`));
    expect(JSON.parse(json.out)).toMatchObject({ regressed: false, regressions: [name] });
  });

  test('fails where every request failed, though no TTFT is left to judge', async () => {
    const { code, out } = await finished(['diff', fileOf(0.25), fileOf(0.25, () => ERROR_500), '--fail-on-regression']);
    expect([code, out.split('.')[0]]).toEqual([1, 'Failures rose from 0% to 100% of the requests']);
  });

  test.each([
    [['diff', 'a', 'b', '--fail-on-regresion']],
    [['diff']],
    [['explain', '--by']],
    [['proxy', 'stray']],
    [['sim', '--nonsense']],
    [['explian']],
    [[]],
  ])('can be told from the usage error %j, which exits with 2', async (args) => {
    const { code, error } = await finished(args);
    expect([code, error]).toEqual([2, expect.stringMatching(/error|Usage/)]);
  });
});

describe('a clear rise', () => {
  const failing = (count, of, outcome = 'upstream_error') =>
    many(of, (index) => row(index, index < count ? { outcome } : {}));
  test.each([
    [0, 1, 200, false],
    [0, 8, 200, true],
    [10, 14, 200, false],
    [0, 8, 16, true],
    [8, 0, 16, false],
  ])('from %i to %i failures in %i requests: %s', (before, after, of, rose) => {
    expect(diffRows(failing(before, of), failing(after, of)).regressions).toEqual(rose ? ['failures'] : []);
  });

  test('counts refusals, timeouts and cut streams as failures, and clients that leave as none', () => {
    const rose = (outcome) => diffRows(failing(0, 50), failing(25, 50, outcome)).regressions.length > 0;
    expect(['rejected', 'timeout', 'truncated', 'client_closed'].map(rose)).toEqual([true, true, true, false]);
  });

  /** The logarithm of ITL is an AR(1) series with a lag-1 correlation of 0.9, and a standard deviation of 0.3. */
  function burstyRun(seed, factor) {
    const random = seeded(seed);
    const normal = () => Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
    let level = normal();
    return many(500, (index) => {
      level = 0.9 * level + Math.sqrt(1 - 0.9 ** 2) * normal();
      return row(index, { ttft: undefined, itl: factor * 0.028 * Math.exp(0.3 * level) });
    });
  }
  test('in ITL is found in bursty runs, and seldom where there is none', () => {
    const alarms = (factor) =>
      many(200, (pair) => diffRows(burstyRun(2 * pair + 1, 1), burstyRun(2 * pair + 2, factor))).filter(
        ({ regressions }) => regressions.length > 0,
      ).length;
    const [healthy, slower] = [alarms(1), alarms(1.5)];
    console.info(`Of 200 pairs: ${healthy} false alarms, and ${slower} found at 1.5 times the ITL.`);
    expect(healthy).toBeLessThanOrEqual(6);
    expect(slower).toBeGreaterThanOrEqual(180);
  });
});

describe('--limit', () => {
  /** TTFTs of 1 to 100 ms, times `factor`. */
  const runOf = (factor, fields = (_index) => ({})) =>
    many(100, (index) => row(index, { ttft: (factor * (index + 1)) / 1000, itl: factor * 0.0075, ...fields(index) }));
  const before = runOf(1);
  const after = runOf(1.2, (index) => (index < 2 ? { outcome: 'truncated' } : { slow: index >= 97 }));

  test.each([
    ['ttft.p95=114ms', 'kept'],
    ['TTFT_P95 < 113 ms', 'broken'],
    ['ttft.p99.5=119ms', 'broken'],
    ['ttft.max=0.12s', 'kept'],
    ['ttft.p50=+20%', 'kept'],
    ['ttft.p50<=+19%', 'broken'],
    ['ttft.p50=+9ms', 'broken'],
    ['itl.p50=8.9ms', 'broken'],
    ['itl.p50=+1.5ms', 'kept'],
    ['e2e.p90=-10%', 'broken'],
    ['errors=2%', 'kept'],
    ['errors=0', 'broken'],
    ['errors=+1%', 'broken'],
    ['goodput>=95%', 'kept'],
    ['goodput=96%', 'broken'],
    ['goodput=-5%', 'kept'],
    ['goodput=-4%', 'broken'],
  ])('%s is %s', (text, result) => expect(checkLimit(limit(text), after, before).result).toBe(result));

  test('cannot pass on a figure that is unknown, or that is only a lower bound', () => {
    const gaveUp = { ttft: undefined, ttftLowerBound: 0.01, outcome: 'client_closed', itl: undefined };
    const impatient = runOf(1, (index) => (index < 5 ? gaveUp : {}));
    const resultOf = (text, rows, earlier = []) => checkLimit(limit(text), rows, earlier).result;
    expect(['ttft.p99=1s', 'ttft.p90=1s'].map((text) => resultOf(text, impatient))).toEqual(['unknown', 'kept']);
    expect(resultOf('itl.p50=+10%', after, impatient.slice(0, 5))).toBe('unknown');
  });

  test.each([
    'ttft=2s',
    'ttft.p0=2s',
    'ttft.p999=2s',
    'ttft.p99=2',
    'ttft.p99=10%',
    'errors=0.01',
    'goodput<95%',
    'errors>1%',
  ])('%s is refused', (text) => expect(() => limit(text)).toThrow(/Try|Give a unit|wrong way/));

  test('sets the exit code, and leads the output where it is broken', async () => {
    const [quick, slow] = [fileOf(0.125), fileOf(0.25)];
    const noItl = fileOf(0.125, () => ({ 'tokenwait.itl.mean': undefined }));
    const [broken, kept, unknown, relative] = await Promise.all([
      finished(['diff', quick, slow, '--limit', 'errors=1%,ttft.p95=+50%']),
      finished(['diff', quick, slow, '--limit', 'ttft.p95=+100%', '--json']),
      finished(['explain', noItl, '--limit', 'itl.p99=50ms']),
      finished(['explain', quick, '--limit', 'ttft.p95=+50%']),
    ]);
    expect([broken, kept, unknown, relative].map(({ code }) => code)).toEqual([1, 0, 3, 2]);
    expect(broken.out).toMatch(/^P95 TTFT is 250 ms, over its limit of 188 ms. It was 125 ms before.\n/);
    expect(JSON.parse(kept.out).limits).toMatchObject([{ result: 'kept', before: 0.125, value: 0.25, bound: 0.25 }]);
  });
});
