import { execFileSync } from 'node:child_process';
import { cpus } from 'node:os';
import { compare, library } from './compare.ts';
import { options } from './options.ts';
import { leaveProxyCore } from './program.ts';
import { provisional } from './provisional.ts';
import { large, soak, waiting } from './strain.ts';

async function verdicts(): Promise<void> {
  console.log('\nVerdicts alone\n');
  await import('./verdicts.ts');
}

async function plugin(): Promise<void> {
  console.log('\nThe Collector plugin\n');
  const command = ['-C', 'packages/collector-plugin', 'test', '-trimpath', '-run=^$', '-bench=.', '-benchmem'];
  execFileSync('go', [...command, `-count=${options.rounds}`], {
    stdio: 'inherit',
    env: { ...process.env, CGO_ENABLED: '0' },
  });
}

const USUAL = { compare, large, waiting, library, verdicts, provisional, plugin };
const PARTS = new Map(Object.entries({ ...USUAL, soak }));

const names = options.parts.length > 0 ? options.parts : Object.keys(USUAL);
const unknown = names.find((name) => !PARTS.has(name));
if (unknown !== undefined) {
  console.error(`"${unknown}" is not a part of the benchmark. The parts are ${[...PARTS.keys()].join(', ')}.`);
  process.exit(2);
}
// So that the exit handlers stop the proxies.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
console.log(`${cpus().length} × ${cpus()[0]?.model}, Node ${process.version}. Median (least to most).`);
leaveProxyCore();
for (const name of names) await PARTS.get(name)?.();
