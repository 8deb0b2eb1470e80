import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import { expect, test } from 'vitest';
import { call, STREAM } from '../kit/client.ts';
import { run, runProxy } from '../kit/command.ts';
import { replay } from '../kit/replay.ts';
import { METRICS, streamOf } from '../kit/replies.ts';
import { scratch } from '../kit/scratch.ts';
import { mockVllm, replies, streams } from '../kit/servers.ts';

test('with --phase-spans notable an ordinary request is one span, and explain gives the same figures', async () => {
  const timed = streams(40, ...streamOf('chat', ['a', 'b'], METRICS));
  const vllm = await mockVllm((seen) => (seen.request.headers['x-fail'] ? replies({}, 500) : timed)(seen));
  const [inputs, notable, all] = ['inputs', 'notable.jsonl', 'all.jsonl'].map((name) => join(scratch(), name));
  const targets = ['--tenant-header', 'x-tenant', '--ttft-target', '60s,tenant:eager=1ms', '--decode-target', '0.01'];
  const proxy = await runProxy(['--upstream', vllm.url, '--phase-spans', 'notable', '--record', notable, ...targets], {
    NODE_OPTIONS: `--import=${new URL('../accuracy/record-inputs.mjs', import.meta.url)}`,
    INPUTS_FILE: inputs,
  });
  for (const headers of [{}, {}, { 'x-tenant': 'eager' }, { 'x-fail': 'yes' }, {}])
    await call(proxy.url, STREAM, { headers }).reply;
  await proxy.stop();
  const everyPhase = await replay(readFileSync(inputs, 'utf8'), '', { phaseSpans: 'all' });
  writeFileSync(all, JsonTraceSerializer.serializeRequest(everyPhase));
  expect([notable, all].map((path) => readFileSync(path, 'utf8').match(/"name":"prefill"/g)?.length)).toEqual([1, 4]);

  const [fromNotable, fromAll] = await Promise.all(
    [notable, all].map(async (path) => {
      const { exitCode, stdout } = run(['explain', path, '--json']);
      expect(await exitCode).toBe(0);
      return JSON.parse(stdout.items.join('\n').replaceAll(path, 'file'));
    }),
  );
  expect(fromAll).toMatchObject({ requests: 5 });
  expect(fromNotable).toEqual(fromAll);
});
