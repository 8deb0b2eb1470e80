import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, inject, test } from 'vitest';
import { commandsOf, textOf } from '../kit/manual.ts';
import { freshClone } from './helpers/fresh-clone.ts';
import { CURRENT_NODE, OWN_NODE } from './helpers/nodes.ts';
import type { Span } from './helpers/otlp.ts';
import { inRepository } from './helpers/paths.ts';
import { startSpanSink } from './helpers/span-sink.ts';
import { run } from './helpers/tool.ts';

const PHASES = ['ingress', 'tokenize', 'handoff', 'queue_wait', 'prefill', 'decode'];
const rig = inject('rig');
const otel = (...names: string[]): string[] => names.map((name) => `@opentelemetry/${name}`);

const SETUPS = [
  {
    name: `sdk-trace-base 2 on ${OWN_NODE.name}`,
    node: OWN_NODE,
    sdk: '@opentelemetry/sdk-trace-base',
    provider: 'BasicTracerProvider',
    packages: [
      ...otel('api@1.9.1', 'sdk-trace-base@2.12.2', 'core@2.12.2', 'context-async-hooks@2.12.2'),
      ...otel('exporter-trace-otlp-http@0.223.3', 'instrumentation-http@0.223', 'instrumentation-undici@0.33.0'),
      ...['ai@6.0.343', '@ai-sdk/openai-compatible@2.0.92', '@types/node@20'],
    ],
  },
  {
    name: `sdk-trace 3 on ${CURRENT_NODE.name}`,
    node: CURRENT_NODE,
    sdk: '@opentelemetry/sdk-trace',
    provider: 'TracerProvider',
    packages: [
      ...otel('api@1.10.0', 'sdk-trace@3.1.2', 'core@3.1.2', 'context-async-hooks@3.1.2'),
      ...otel('exporter-trace-otlp-http@0.301', 'instrumentation-http@0.301', 'instrumentation-undici@0.35.1'),
      ...['ai@7.1.5', '@ai-sdk/openai-compatible@3.0.103', '@types/node@24'],
    ],
  },
];

const snippetsOf = (page: string): string[] => textOf(page).match(/(?<=^```js\n).*?(?=^```)/gms) ?? [];
const [CLIENT_SNIPPET, GATEWAY_SNIPPET] = snippetsOf('docs/library.md');
const [PACK, INSTALL] = commandsOf('docs/library.md');

const root = mkdtempSync(join(tmpdir(), 'tokenwait-package-'));
const clone = join(root, 'clone');

beforeAll(async () => {
  await run('sh', ['-c', PACK], { cwd: await freshClone(clone), env: OWN_NODE.env });
});
afterAll(() => rmSync(root, { recursive: true }));

/** A new project, with the library and `packages`. */
async function install(packages: string[], { env } = OWN_NODE): Promise<string> {
  const cwd = mkdtempSync(join(root, 'app-'));
  writeFileSync(join(cwd, 'package.json'), '{}');
  await run('sh', ['-c', `${INSTALL.replace('/path/to/clone', clone)} ${packages.join(' ')}`], { cwd, env });
  return cwd;
}

const namesUnder = (spans: Span[], { spanId }: Span): string[] =>
  spans.filter(({ parentSpanId }) => parentSpanId === spanId).map(({ name }) => name);

test("adopting it takes ten lines, and the package's README shows the same", () => {
  expect(CLIENT_SNIPPET.trimEnd().split('\n').length).toBeLessThanOrEqual(10);
  expect(snippetsOf('packages/otel/README.md')).toEqual([CLIENT_SNIPPET]);
});

test('it brings in nothing but the API, and loads no SDK and no server', async () => {
  const cwd = await install([]);
  const { packages } = JSON.parse(readFileSync(join(cwd, 'package-lock.json'), 'utf8'));
  expect(Object.keys(packages)).toEqual(['', 'node_modules/@opentelemetry/api', 'node_modules/@tokenwait/otel']);
  expect(await run('node', ['-p', "typeof require('@tokenwait/otel').TokenwaitSpanProcessor"], { cwd })).toBe(
    'function\n',
  );
  // What is bundled into it would not show as a package.
  const built = readFileSync(join(cwd, 'node_modules/@tokenwait/otel/dist/index.js'), 'utf8');
  expect(built).not.toMatch(/createServer|node_modules\//);
});

describe.each(SETUPS)('with $name', ({ node, sdk, provider, packages }) => {
  let cwd: string;
  beforeAll(async () => {
    cwd = await install([...packages, 'openai@6.49.0', 'zod@4'], node);
    cpSync(inRepository('tests/real/library-app'), cwd, { recursive: true });
  });

  /** Resolves only if the process exits by itself. */
  async function start(main: string, env: object = {}): Promise<{ output: string; spans: Span[] }> {
    const { url, spans } = await startSpanSink();
    const settings = { ...node.env, SDK: sdk, VLLM_URL: rig.url, OTEL_EXPORTER_OTLP_ENDPOINT: url, ...env };
    return { output: await run('timeout', ['120', 'node', main], { cwd, env: settings }), spans };
  }

  test("the manual's snippets trace a client and a gateway", async () => {
    const setUp = CLIENT_SNIPPET.replaceAll('http://127.0.0.1:8000', rig.url)
      // tests/library/set-up.test.ts runs it as it stands. Here it has each SDK's bare provider.
      .replace(
        /import \{ NodeSDK.*/,
        `import { trace } from '@opentelemetry/api'; import { ${provider} } from '${sdk}';`,
      )
      .replace(/new NodeSDK(.*)\.start\(\)/, `trace.setGlobalTracerProvider(new ${provider}$1)`);
    const use = `
      const chat = { model: 'rig', messages: [{ role: 'user', content: 'Hello' }], max_tokens: 5, stream: true };
      for await (const _ of await client.chat.completions.create(chat));
      const reply = await forward(new Request(vllm.url, { method: 'POST', body: JSON.stringify(chat) }));
      console.log(await reply.text());
      await tokenwait.shutdown();
    `;
    writeFileSync(join(cwd, 'manual.mjs'), setUp + GATEWAY_SNIPPET + use);
    const { output, spans } = await start('manual.mjs');
    expect(output).toContain('data: [DONE]');
    const requests = spans.filter(({ parentSpanId }) => !parentSpanId);
    expect(
      requests.map((each) => [each.name, each.attributes['tokenwait.phase.source'], namesUnder(spans, each)]),
    ).toEqual(Array(2).fill(['chat rig', 'response', PHASES]));
  });

  test.each(['main.mjs', 'main.cjs'])('%s traces openai and the AI SDK, and none of our own traffic', async (main) => {
    const { output, spans } = await start(main, { SHUT_DOWN: 'yes' });
    const chunks = JSON.parse(output);
    expect(Math.min(chunks.openai, chunks.ai)).toBeGreaterThan(0);

    const childrenOf = (parent?: string) => spans.filter(({ parentSpanId }) => parentSpanId === parent);
    const [job, ...strays] = childrenOf(undefined);
    expect([job?.name, strays]).toEqual(['job', []]);
    const [models, ...requests] = childrenOf(job?.spanId);
    expect([models?.attributes['url.path'], requests.map(({ name }) => name)]).toEqual([
      '/v1/models',
      ['chat rig', 'chat rig'],
    ]);
    for (const [index, request] of requests.entries()) {
      expect(request.attributes).toMatchObject({
        'tokenwait.outcome': 'ok',
        'tokenwait.phase.source': 'response',
        'tokenwait.scheduler.running': expect.any(Number),
        'gen_ai.usage.output_tokens': 5 + index,
      });
      expect(namesUnder(spans, request)).toEqual(PHASES);
    }
  });

  test('the process exits with no shutdown', async () => {
    expect(JSON.parse((await start('main.cjs')).output).ai).toBeGreaterThan(0);
  });

  test('the types resolve, from ESM and CommonJS', async () => {
    expect(existsSync(join(cwd, 'node_modules/@opentelemetry/sdk-trace-base'))).toBe(sdk.endsWith('-base'));
    const source = `
      import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
      import { ${provider} } from '${sdk}';
      import { TokenwaitSpanProcessor } from '@tokenwait/otel';
      const tokenwait = new TokenwaitSpanProcessor({
        exporters: { otlp: new OTLPTraceExporter() },
        onRequest: ({ row }) => console.log(row.ttft?.toFixed(3)),
      });
      new ${provider}({ spanProcessors: [tokenwait] });
      export const wrapped: typeof fetch = tokenwait.wrapFetch();
      // @ts-expect-error: the types are not \`any\`
      tokenwait.addReplica(8000);
    `;
    for (const name of ['use.mts', 'use.cts']) writeFileSync(join(cwd, name), source);
    const files = readdirSync(cwd).filter((name) => name.startsWith('use.'));
    const flags = ['--noEmit', '--strict', '--module', 'node16', '--target', 'es2022', '--types', 'node'];
    expect(await run('node', [inRepository('node_modules/typescript/bin/tsc'), ...flags, ...files], { cwd })).toBe('');
  });
});
