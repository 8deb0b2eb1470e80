// An application with HTTP instrumentation, that asks through `openai` and the AI SDK.
// Each entry point passes in the library as it has loaded it.
const { context, propagation, trace } = require('@opentelemetry/api');
const { AsyncLocalStorageContextManager } = require('@opentelemetry/context-async-hooks');
const { W3CTraceContextPropagator } = require('@opentelemetry/core');
const { OTLPTraceExporter } = require('@opentelemetry/exporter-trace-otlp-http');
const { HttpInstrumentation } = require('@opentelemetry/instrumentation-http');
const { UndiciInstrumentation } = require('@opentelemetry/instrumentation-undici');

const { SDK, VLLM_URL, SHUT_DOWN } = process.env;
const instrumentations = [new HttpInstrumentation(), new UndiciInstrumentation()];
require('node:http'); // Patched as it is required.

module.exports = async ({ TokenwaitSpanProcessor }) => {
  const sdk = require(SDK);
  const tokenwait = new TokenwaitSpanProcessor({ exporters: { otlp: new OTLPTraceExporter() } });
  tokenwait.addReplica(VLLM_URL);
  const provider = new (sdk.BasicTracerProvider ?? sdk.TracerProvider)({ spanProcessors: [tokenwait] });
  trace.setGlobalTracerProvider(provider);
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
  for (const each of instrumentations) each.setTracerProvider(provider);

  const { OpenAI } = require('openai');
  const [{ streamText }, { createOpenAICompatible }] = [await import('ai'), await import('@ai-sdk/openai-compatible')];
  const settings = { baseURL: `${VLLM_URL}/v1`, apiKey: 'unused', fetch: tokenwait.wrapFetch() };
  const messages = [{ role: 'user', content: 'Hello' }];
  await trace.getTracer('app').startActiveSpan('job', async (job) => {
    const client = new OpenAI(settings);
    const [{ id: model }] = (await client.models.list()).data;
    const chunks = { openai: 0, ai: 0 };
    for await (const _ of await client.chat.completions.create({ model, messages, max_tokens: 5, stream: true })) {
      chunks.openai++;
    }
    const vllm = createOpenAICompatible({ name: 'vllm', ...settings });
    for await (const { type } of streamText({ model: vllm(model), messages, maxOutputTokens: 6 }).fullStream) {
      if (type.endsWith('-delta')) chunks.ai++;
    }
    console.log(JSON.stringify(chunks));
    job.end();
  });
  if (SHUT_DOWN) await provider.shutdown();
};
