import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { defineConfig } from 'tsdown';

const here = (path: string): URL => new URL(path, import.meta.url);

/** In the workspace the package is its source, so that nothing needs a build first. What users install is dist/. */
function writeManifest(): void {
  const manifest = JSON.parse(readFileSync(here('package.json'), 'utf8'));
  const published = {
    ...manifest,
    private: undefined,
    scripts: undefined,
    main: './index.cjs',
    types: './index.d.cts',
    exports: {
      '.': {
        import: { types: './index.d.ts', default: './index.js' },
        require: { types: './index.d.cts', default: './index.cjs' },
      },
      './package.json': './package.json',
    },
  };
  writeFileSync(here('dist/package.json'), `${JSON.stringify(published, null, 2)}\n`);
  copyFileSync(here('../../LICENSE'), here('dist/LICENSE'));
  copyFileSync(here('README.md'), here('dist/README.md'));
}

export default defineConfig({
  entry: 'src/index.ts',
  format: ['esm', 'cjs'],
  platform: 'node',
  target: 'node20',
  fixedExtension: false,
  tsconfig: 'tsconfig.build.json',
  dts: { eager: true },
  hooks: { 'build:done': writeManifest },
});
