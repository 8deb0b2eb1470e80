// Node 20 cannot run TypeScript, so this bundles the benchmark first. docs/performance.md says what it measures.
import { Rolldown } from 'tsdown';

const folder = new URL('../node_modules/.cache/bench/', import.meta.url);
await Rolldown.build({
  cwd: import.meta.dirname,
  input: ['main.ts', 'gateway.ts'],
  platform: 'node',
  external: /^@opentelemetry\/|^undici$/,
  output: { dir: folder.pathname, entryFileNames: '[name].mjs', chunkFileNames: '[name].mjs' },
});
await import(new URL('main.mjs', folder).href);
