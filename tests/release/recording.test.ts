import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { run } from '../kit/command.ts';

// What `tokenwait demo --once --record` of each release wrote, gzipped. None is ever recorded again.
// The figures below were read from their attributes, not from `explain`.
const recordingOf = (release: string): string =>
  fileURLToPath(new URL(`recordings/${release}.jsonl.gz`, import.meta.url));
const FILE = recordingOf('0.1.0');
const [VICTIM, BLOCKER] = ['cffeaf977e0a3c95db3498d5369ad527', '0732c3171a6b0b974960fea86bd12471'];
const near = (seconds: number): unknown => expect.closeTo(seconds, 5);

async function jsonOf(...args: string[]): Promise<unknown> {
  const command = run([...args, '--json']);
  expect([await command.exitCode, command.stderr.items]).toEqual([0, []]);
  return JSON.parse(command.stdout.items.join('\n'));
}

test('explain reads all of a file that 0.1.0 recorded', async () => {
  expect(await jsonOf('explain', FILE)).toMatchObject({
    requests: 74,
    counts: { answered: 74, slow: 31 },
    ttft: { p50: near(0.174023), p99: near(1.962604) },
    cause: 'queue_saturation',
    blockers: [{ traceId: BLOCKER, tenant: 'docs', requests: 7 }],
    coverage: { complete: true, skipped: { lines: 0, invalidSpans: 0 } },
  });
});

test('a request of that file keeps its phases, state and verdict', async () => {
  expect(await jsonOf('explain', FILE, '--trace', VICTIM)).toMatchObject({
    matches: [
      {
        ...{ replica: 'simulated', tenant: 'chat', outcome: 'ok', inputTokens: 223, outputTokens: 23 },
        ...{ running: 12, waiting: 8, kvCacheUsage: near(0.270264), gpuUtilization: 1 },
        ttft: near(1.847914),
        phases: { handoff: near(0.211701), queue_wait: near(1.373881), prefill: near(0.255588) },
        cause: 'blocked_by_prefill',
        wait: { blocked_by_prefill: near(1.684265), baseline: near(0.134494) },
        blocker: { traceId: BLOCKER, spanId: '5a3bf661d6ea55cb', seconds: near(1.671099) },
      },
    ],
  });
});

test('diff reads it too', async () => {
  expect(await jsonOf('diff', FILE, FILE)).toMatchObject({ regressed: false, change: 0, before: { requests: 74 } });
});

test('explain reads all of a file that 0.2.0 recorded, with its holder and its new causes', async () => {
  const file = recordingOf('0.2.0');
  expect(await jsonOf('explain', file)).toMatchObject({
    requests: 116,
    counts: { answered: 116, slow: 28 },
    ttft: { max: near(1.874419) },
    holders: [{ tenant: 'batch', requests: 13 }],
    coverage: { complete: true, skipped: { lines: 0, invalidSpans: 0 } },
  });
  expect(await jsonOf('explain', file, '--cause', 'grammar_compile')).toMatchObject({ requests: 1 });
});
