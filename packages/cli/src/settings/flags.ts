import { type Command, Option } from 'commander';
import { flagOf, type Table, variableOf } from './table.ts';

/** Only collects the text. `readSettings` judges it, so that flags and environment variables get the same messages. */
export function addFlags(command: Command, table: Table): Command {
  for (const [name, { takes, doc, separator, default: preset }] of Object.entries(table)) {
    const flag = flagOf(name);
    const help = `${doc.replaceAll('`', '')}${preset ? ` Default: ${preset}.` : ''}`;
    const option = new Option(takes ? `${flag} <${takes}>` : flag, help);
    if (separator) option.argParser((text, earlier: string[] = []) => [...earlier, text]);
    command.addOption(option);
    if (!takes) command.option(`--no-${flag.slice(2)}`, `Turn ${flag} off.`);
  }
  const [example = ''] = Object.keys(table);
  const exceptions = Object.keys(table).flatMap((name) => (table[name]?.flagOnly ? flagOf(name) : []));
  return command.addHelpText(
    'after',
    `\nEach flag${exceptions.length > 0 ? ` but ${exceptions.join(', ')}` : ''} is also an environment variable: ${flagOf(example)} is ${variableOf(example)}.`,
  );
}
