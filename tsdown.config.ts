import { defineConfig } from 'tsdown';

export default defineConfig({
  entry: { tokenwait: 'packages/cli/src/main.ts' },
  platform: 'node',
  target: 'node20',
  fixedExtension: false,
  dts: false,
});
