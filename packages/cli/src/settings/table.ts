import type { Parse } from './values.ts';

export interface Setting<Value = unknown> {
  /** The placeholder in `--help`. A setting without one is a switch. */
  takes?: string;
  doc: string;
  parse: Parse<Value>;
  default?: string;
  /** Where a wrong value is only a warning, this takes its place, and otherwise the default does. */
  fallback?: string;
  /** It can be given several times. In an environment variable, the values are separated by this. */
  separator?: RegExp;
  /** No environment variable sets it. */
  flagOnly?: boolean;
  /** Standard environment variables that set it too, in order of precedence, each with its own parser where it needs one. */
  variables?: Record<string, Parse<Value> | undefined>;
}

export type Table = Record<string, Setting>;

export type Values<Declared extends Table> = {
  [Name in keyof Declared]: Declared[Name] extends { separator: RegExp }
    ? ReturnType<Declared[Name]['parse']>[]
    : ReturnType<Declared[Name]['parse']> | (Declared[Name] extends { default: string } ? never : undefined);
};

/** Everything that is wrong with what the user gave us. */
export class UsageError extends Error {
  override name = 'UsageError';

  constructor(...problems: string[]) {
    super(problems.length === 1 ? problems[0] : `${problems.length} problems:\n  ${problems.join('\n  ')}`);
  }
}

export const flagOf = (name: string): string => `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
export const variableOf = (name: string): string => `TOKENWAIT_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;

export type Flags = Record<string, string | string[] | boolean | undefined>;
export type Environment = Record<string, string | undefined>;

/** A flag wins over a `TOKENWAIT_` environment variable, that over a standard one, and that over the default. */
export function readSettings<Declared extends Table>(
  table: Declared,
  flags: Flags,
  env: Environment,
): Values<Declared> {
  const problems: string[] = [];
  const values: Record<string, unknown> = {};
  for (const [name, setting] of Object.entries(table)) {
    const variables = setting.flagOnly ? {} : { [variableOf(name)]: undefined, ...setting.variables };
    const variable = Object.keys(variables).find((each) => isSet(each, env));
    const fromVariable = flags[name] === undefined ? variable : undefined;
    const given = flags[name] ?? (fromVariable ? env[fromVariable] : setting.default) ?? [];
    const texts = [given].flat().map((text) => tidy(String(text)));
    const { separator } = setting;
    const parsed = (separator ? texts.flatMap((text) => text.split(separator).map(tidy).filter(Boolean)) : texts).map(
      (text) => {
        try {
          if (text === '') throw new Error('is empty.');
          return ((fromVariable && variables[fromVariable]) || setting.parse)(text);
        } catch (error) {
          // A separator inside a password would leave half of it looking like a port.
          const quoted = texts.find((whole) => whole.includes(text) && whole.includes('@')) ?? text;
          problems.push(`${fromVariable ?? flagOf(name)}: ${shown(quoted)} ${(error as Error).message}`);
          return undefined;
        }
      },
    );
    // An empty list can mean "no restriction", which `--allow-route "$UNSET"` must not quietly give.
    if (texts.length > 0 && parsed.length === 0) problems.push(`${fromVariable ?? flagOf(name)}: the list is empty.`);
    values[name] = separator ? parsed : parsed[0];
  }
  if (problems.length > 0) throw new UsageError(...problems);
  return values as Values<Declared>;
}

/** For a service named tokenwait, Kubernetes gives every pod of the namespace `TOKENWAIT_PORT=tcp://…`. */
function isSet(variable: string, env: Environment): boolean {
  const text = tidy(env[variable] ?? '');
  return text !== '' && !(variable.endsWith('_PORT') && text.startsWith('tcp://'));
}

/** Env files leave quotes, byte order marks and carriage returns on their values. */
function tidy(text: string): string {
  return text
    .trim()
    .replace(/^(["'])(.*)\1$/s, '$2')
    .trim();
}

/** Without what could be a secret: a URL's user, password and query. */
function shown(text: string): string {
  return JSON.stringify(
    text
      .replace(/(^|\/\/).*@/s, '$1…@')
      .replace(/\?.*/s, '?…')
      .slice(0, 100),
  );
}
