// Traces an `openai` client that talks straight to vLLM, with no proxy between them.
//   npm run example:openai -- "Why is the sky blue?"
// OPENAI_BASE_URL names the server, and OTEL_EXPORTER_OTLP_ENDPOINT the receiver of the spans.
import { trace } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { BasicTracerProvider } from '@opentelemetry/sdk-trace-base';
import { TokenwaitSpanProcessor } from '@tokenwait/otel';
import OpenAI from 'openai';

const baseURL = process.env.OPENAI_BASE_URL ?? 'http://127.0.0.1:8000/v1';

const tokenwait = new TokenwaitSpanProcessor({
  exporters: { otlp: new OTLPTraceExporter() },
  onStatus: (subject, { ok, message }) => ok || console.error(`${subject}: ${message}`),
  onRequest: ({ row }) => console.log(`\n\nTrace ${row.traceId}: cause ${row.cause}, seconds`, row.phases),
});
tokenwait.addReplica(baseURL);
const provider = new BasicTracerProvider({ spanProcessors: [tokenwait] });
trace.setGlobalTracerProvider(provider);
const client = new OpenAI({ baseURL, apiKey: process.env.OPENAI_API_KEY ?? 'unused', fetch: tokenwait.wrapFetch() });

const [model] = (await client.models.list()).data;
const stream = await client.chat.completions.create({
  model: model.id,
  messages: [{ role: 'user', content: process.argv[2] ?? 'What does a request wait for?' }],
  max_tokens: 200,
  stream: true,
});
for await (const { choices } of stream) {
  process.stdout.write(choices[0].delta.content || choices[0].delta.reasoning || '');
}
await provider.shutdown();
