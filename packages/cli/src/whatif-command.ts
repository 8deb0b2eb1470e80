import {
  fewerSlotsWords,
  headroomOf,
  predict,
  SETTING_NAMES,
  SettingError,
  type Settings,
  searchOptions,
  simulatePresent,
  targetRulesOf,
} from '@tokenwait/core';
import { load, sourcesIn } from './explain/load.ts';
import { printJson, printLines } from './explain/output.ts';
import { progressLine } from './explain/progress.ts';
import { select } from './explain/select.ts';
import { coverageLines, section } from './explain/shared-lines.ts';
import { WHATIF_SETTINGS } from './settings/explain-settings.ts';
import { targetsOf } from './settings/proxy-settings.ts';
import { type Flags, readSettings, UsageError } from './settings/table.ts';
import { optionLines, predictionLines, presentLines } from './whatif/lines.ts';

export async function runWhatIf(texts: string[], flags: Flags): Promise<void> {
  const settings = readSettings(WHATIF_SETTINGS, flags, process.env);
  const current: Settings = Object.assign({}, ...settings.current);
  const set: Settings = Object.assign({}, ...settings.set);
  const { rows, coverage } = select(
    await load(texts.length > 0 ? texts.flatMap(sourcesIn) : ['-'], settings),
    settings,
  );
  const progress = progressLine();
  try {
    const present = simulatePresent(rows, { current, targets: targetRulesOf(targetsOf(settings)) });
    const { model, ...shown } = present;
    if (model) present.notes.push(...fewerSlotsWords(model.current, set));
    const onProgress = (tried: number): void => progress.show(() => `Searching: ${tried} changes tried`);
    const answer =
      settings.set.length > 0
        ? { set, ...predict(present, set) }
        : { options: searchOptions(present, onProgress), headroom: headroomOf(present) };
    progress.clear();
    if (settings.json) printJson({ ...shown, current: model?.current, ...answer, coverage });
    else
      printLines([
        ...presentLines(present),
        ...('set' in answer ? predictionLines(present, set, answer) : optionLines(present, answer)),
        ...section(
          'Mind that',
          present.notes.map((note) => `  ${note}`),
        ),
        ...coverageLines('Data', coverage),
      ]);
  } catch (error) {
    progress.clear();
    throw error instanceof SettingError ? new UsageError(error.message) : error;
  }
}

/**
 * Lets vLLM's flags be pasted with no quotes: `--max-num-seqs 128` becomes `--set max-num-seqs=128`. Where they follow
 * `--current`, they are its values.
 */
export function withPastedFlags(words: readonly string[]): string[] {
  const result: string[] = [];
  let owner = '--set';
  for (let index = 0; index < words.length; index++) {
    const word = words[index] as string;
    const awaitsValue = result.at(-1) === '--set' || result.at(-1) === '--current';
    const [, dashes, name = '', value] = /^(--)?([\w-]+)(?:=(.*))?$/s.exec(word) ?? [];
    if ((dashes || awaitsValue) && SETTING_NAMES.some((each) => each === name.replaceAll('_', '-'))) {
      result.push(...(awaitsValue ? [] : [owner]), `${name}=${value ?? words[++index] ?? ''}`);
      if (!dashes) owner = '--set';
    } else {
      owner = word === '--current' ? word : '--set';
      result.push(word);
    }
  }
  return result;
}
