// A small gateway on `fetch`, with or without the library. Arguments: the engine's URL, a port, and `true` or `false`.
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { BasicTracerProvider } from '@opentelemetry/sdk-trace-base';
import { TokenwaitSpanProcessor } from '../packages/otel/src/index.ts';

const [engine = '', port, observed] = process.argv.slice(2);
let processor: TokenwaitSpanProcessor | undefined;
let send = fetch;
if (observed === 'true') {
  processor = new TokenwaitSpanProcessor({
    exporters: { otlp: new OTLPTraceExporter({ url: `${engine}/v1/traces` }) },
  });
  processor.addReplica(engine);
  send = processor.wrapFetch({ tracer: new BasicTracerProvider({ spanProcessors: [processor] }).getTracer('gateway') });
}

createServer(async (request, response) => {
  if (request.method === 'GET') return void response.end(JSON.stringify(processor?.counts ?? {}));
  const reply = await send(engine + request.url, { method: 'POST', body: await buffer(request) });
  for await (const chunk of reply.body ?? []) {
    if (response.destroyed) break;
    response.write(chunk);
  }
  response.end();
}).listen(Number(port), '127.0.0.1');
