import { type Environment, type Flags, readSettings, type Table, type Values } from './table.ts';

/** As `readSettings`, but a wrong value is told to `warn`, and the setting then has its `fallback`, or else its default. */
export function readLeniently<Declared extends Table>(
  table: Declared,
  flags: Flags,
  env: Environment,
  warn: (problem: string) => void,
): Values<Declared> {
  const values = Object.entries(table).map(([name, setting]) => {
    try {
      return readSettings({ [name]: setting }, flags, env);
    } catch (error) {
      const { fallback = setting.default } = setting;
      const instead = fallback === undefined ? 'It is ignored.' : `It is taken to be ${fallback}.`;
      warn(`${(error as Error).message.replace(/\n\s*/g, ' ')} ${instead}`);
      return readSettings({ [name]: setting }, { [name]: fallback }, {});
    }
  });
  return Object.assign({}, ...values);
}
