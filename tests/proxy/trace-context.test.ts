import { loadPropagators } from '@tokenwait/proxy';
import { expect, test } from 'vitest';
import { STREAM } from '../kit/client.ts';
import { setUp } from '../kit/proxy.ts';
import { HELLO, streams } from '../kit/servers.ts';

const [TRACE, SPAN] = ['ab'.repeat(16), 'cd'.repeat(8)];
const ISTIO = 'tracecontext,baggage,b3,b3multi';
const xray = (span: string): string => `Root=1-${TRACE.slice(0, 8)}-${TRACE.slice(8)};Parent=${span};Sampled=1`;

async function through(names: string, headers: Record<string, string>) {
  const { vllm, proxy } = await setUp(streams(...HELLO), { propagators: await loadPropagators(names.split(',')) });
  expect((await proxy.call(STREAM, { headers }).reply).whole).toBe(true);
  const span = await proxy.trace();
  return { span, ...span.spanContext(), upstream: (await vllm.requests.next()).request.headers };
}

test.each<[string, (span: string) => Record<string, string>]>([
  [ISTIO, (span) => ({ b3: `${TRACE}-${span}-1` })],
  [ISTIO, (span) => ({ 'x-b3-traceid': TRACE, 'x-b3-spanid': span, 'x-b3-sampled': '1' })],
  [ISTIO, (span) => ({ traceparent: `00-${TRACE}-${span}-03`, tracestate: 'a=b', b3: `${TRACE}-${span}-1` })],
  ['tracecontext', (span) => ({ traceparent: `00-${TRACE}-${span}-03`, baggage: 'a=b' })],
  ['jaeger', (span) => ({ 'uber-trace-id': `${TRACE}:${span}:0:01` })],
  ['xray', (span) => ({ 'x-amzn-trace-id': xray(span) })],
])("with %s, the span joins the caller's trace and takes its place upstream (%#)", async (names, headersOf) => {
  const { span, spanId, upstream } = await through(names, headersOf(SPAN));
  expect(span.parentSpanContext).toMatchObject({ traceId: TRACE, spanId: SPAN });
  expect(upstream).toMatchObject({ traceparent: `00-${TRACE}-${spanId}-01`, ...headersOf(spanId) });
});

test("a short trace id in upper case is joined, and the caller's own parent does not go upstream", async () => {
  const headers = {
    'x-b3-traceid': 'AB'.repeat(8),
    'x-b3-spanid': SPAN,
    'x-b3-parentspanid': 'e'.repeat(16),
    tracestate: 'a=b',
  };
  const { traceId, upstream } = await through('b3multi,ottrace', headers);
  expect([traceId, upstream['ot-tracer-traceid']]).toEqual(['ab'.repeat(8).padStart(32, '0'), 'ab'.repeat(8)]);
  expect([upstream['x-b3-parentspanid'], upstream.tracestate]).toEqual([undefined, undefined]);
});

test.each([
  ['tracecontext', { b3: `${TRACE}-${SPAN}-1` }],
  ['none', { traceparent: `00-${TRACE}-${SPAN}-01` }],
  ['jaeger,b3,xray,ottrace', { 'uber-trace-id': '%', b3: 'x', 'x-amzn-trace-id': ';=', 'ot-tracer-traceid': '0' }],
])('with %s, %j begins a new trace', async (names, headers) => {
  const { span, traceId, spanId, upstream } = await through(names, headers);
  expect([span.parentSpanContext, upstream.traceparent]).toEqual([undefined, `00-${traceId}-${spanId}-01`]);
});

test('flags that W3C has not defined are cleared', async () => {
  const { upstream, traceFlags } = await through('tracecontext', { traceparent: `00-${TRACE}-${SPAN}-fe` });
  expect([upstream.traceparent?.slice(-2), traceFlags]).toEqual(['03', 3]);
});
