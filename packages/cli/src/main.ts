#!/usr/bin/env node
import { ListenError } from '@tokenwait/proxy';
import { Command, CommanderError } from 'commander';
import manifest from '../../../package.json' with { type: 'json' };
import { DEMO_SETTINGS, runDemo } from './demo-command.ts';
import { runDiff } from './diff-command.ts';
import { EXIT_CODES } from './explain/gate.ts';
import { runExplain } from './explain-command.ts';
import { runProxy } from './proxy-command.ts';
import { CHECK_SETTINGS } from './settings/check-settings.ts';
import { DIFF_SETTINGS, EXPLAIN_SETTINGS, WHATIF_SETTINGS } from './settings/explain-settings.ts';
import { addFlags } from './settings/flags.ts';
import { PROXY_SETTINGS } from './settings/proxy-settings.ts';
import { UsageError } from './settings/table.ts';
import { runSim, SIM_SETTINGS } from './sim-command.ts';
import { plain } from './terminal.ts';
import { runWhatIf, withPastedFlags } from './whatif-command.ts';

const SOURCES = "files or folders of spans, or URLs of Jaeger, Tempo or proxies' admin ports";

const program = new Command('tokenwait').description(manifest.description).version(manifest.version);
// Commander would exit with 1 on a mistyped flag, which CI takes for a regression.
program.exitOverride();
addFlags(program.command('proxy'), PROXY_SETTINGS).description('Trace every request to vLLM.').action(runProxy);
addFlags(program.command('check'), { ...PROXY_SETTINGS, ...CHECK_SETTINGS })
  .description('Try every link that the proxy needs, and say what is missing.')
  // It needs the worker's modules, which the proxy's forwarding thread should not load.
  .action(async (flags) => (await import('./check-command.ts')).runCheck(flags));
addFlags(program.command('explain'), EXPLAIN_SETTINGS)
  .description('Say why the slowest requests were slow.')
  .argument('[sources...]', `${SOURCES}, or - for standard input`)
  .action(runExplain);
addFlags(program.command('diff'), DIFF_SETTINGS)
  .description('Say whether P99 TTFT changed, and why.')
  .usage('[options] <before> <after>, or --split TIME <sources...>')
  .argument('<sources...>', `${SOURCES}; commas join several into one side`)
  .action(runDiff);
addFlags(program.command('whatif'), WHATIF_SETTINGS)
  .description('Say what a change would do, or search for the best one.')
  .argument('[sources...]', `${SOURCES}, or - for standard input`)
  .action(runWhatIf);
addFlags(program.command('demo'), DEMO_SETTINGS).description('Watch it work on a simulated engine.').action(runDemo);
addFlags(program.command('sim'), SIM_SETTINGS).description('Serve the simulated engine.').action(runSim);

try {
  await program.parseAsync(process.argv[2] === 'whatif' ? withPastedFlags(process.argv) : process.argv);
} catch (error) {
  if (error instanceof UsageError || error instanceof ListenError)
    console.error(`tokenwait: ${error.message.split('\n').map(plain).join('\n')}`);
  else if (!(error instanceof CommanderError)) throw error;
  // Commander has printed its own message. It also throws after --help and --version, with the code 0.
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : EXIT_CODES.usage;
}
// An exporter that is still retrying would keep the process alive.
process.stdout.write('', () => process.exit());
