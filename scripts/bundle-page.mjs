// Bundles the page's browser code into one module of two strings, which @tokenwait/ui writes into its HTML.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';

const inUi = (path) => fileURLToPath(new URL(`../packages/ui/${path}`, import.meta.url));

const { output } = await Rolldown.build({
  input: inUi('src/browser/main.tsx'),
  platform: 'browser',
  tsconfig: inUi('src/browser/tsconfig.json'),
  write: false,
  output: { format: 'iife', minify: true },
});
const script = output[0].code;
if (/<\/script|<!--/i.test(script)) throw new Error('The bundle holds text that would end its <script> element.');
const style = ['page', 'chart', 'panels', 'tables', 'whatif']
  .map((name) => readFileSync(inUi(`src/browser/styles/${name}.css`), 'utf8'))
  .join('')
  // Browsers hash an inline style after turning CRLF into LF.
  .replace(/\s+/g, ' ');

// By renaming, so that a test that runs meanwhile never reads half a file.
const [draft, target] = [inUi(`dist/bundle.${process.pid}.tmp`), inUi('dist/bundle.js')];
mkdirSync(inUi('dist'), { recursive: true });
writeFileSync(
  draft,
  `export const script = ${JSON.stringify(script)};\nexport const style = ${JSON.stringify(style)};\n`,
);
renameSync(draft, target);
