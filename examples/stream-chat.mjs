// Streams one answer through the proxy, and prints the id of its trace.
//   node examples/stream-chat.mjs "Why is the sky blue?"
import { randomBytes } from 'node:crypto';
import OpenAI from 'openai';

const client = new OpenAI({
  // The proxy's address in place of vLLM's is the only change that a client needs.
  baseURL: process.env.OPENAI_BASE_URL ?? 'http://127.0.0.1:8080/v1',
  apiKey: process.env.OPENAI_API_KEY ?? 'unused',
});
const [model] = (await client.models.list()).data;

// Optional. An application with OpenTelemetry sends this header itself, and the request then joins its trace.
const traceId = randomBytes(16).toString('hex');
const traceparent = `00-${traceId}-${randomBytes(8).toString('hex')}-01`;

const stream = await client.chat.completions.create(
  {
    model: model.id,
    messages: [{ role: 'user', content: process.argv[2] ?? 'What does a request wait for?' }],
    max_tokens: 200,
    stream: true,
  },
  { headers: { traceparent } },
);
for await (const { choices } of stream) {
  process.stdout.write(choices[0]?.delta.content || choices[0]?.delta.reasoning || '');
}
console.log(`\n\nTrace: http://localhost:16686/trace/${traceId}`);
