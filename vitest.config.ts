import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    projects: [
      {
        resolve: {
          alias: { '@tokenwait/otel': fileURLToPath(new URL('packages/otel/src/index.ts', import.meta.url)) },
        },
        test: {
          name: 'quick',
          include: ['packages/*/src/**/*.test.ts', 'tests/**/*.test.ts'],
          exclude: ['tests/real/**', 'tests/accuracy/**', 'tests/faults/soak.test.ts'],
          testTimeout: 30_000,
        },
      },
      { test: { name: 'soak', include: ['tests/faults/soak.test.ts'], testTimeout: 0 } },
      {
        test: {
          name: 'flood',
          include: ['tests/accuracy/flood.test.ts'],
          globalSetup: ['tests/real/global-setup.ts'],
          testTimeout: 300_000,
        },
      },
      {
        test: {
          name: 'real',
          include: ['tests/real/**/*.test.ts'],
          globalSetup: ['tests/real/global-setup.ts'],
          // The files share one vLLM, and read its gauges.
          fileParallelism: false,
          testTimeout: 300_000,
          hookTimeout: 900_000,
        },
      },
    ],
  },
});
