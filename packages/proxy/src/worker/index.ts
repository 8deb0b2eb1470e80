export type { Reply } from './advice.ts';
export { Findings } from './findings.ts';
export { openOtlp } from './otlp-out/open-otlp.ts';
export type { OtlpTarget } from './otlp-out/sender.ts';
export { sendTestSpan } from './otlp-out/span-exporter.ts';
export { serveWorker } from './serve.ts';
