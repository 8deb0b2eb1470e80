import { parseSettings, ROUTINGS, type Settings } from '@tokenwait/core';
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';

type Name = keyof Settings;

interface Props {
  /** What the simulator has learned of the present, or was told. */
  learned?: Settings;
  current: Settings;
  set: Settings;
  onCurrent(current: Settings): void;
  onSet(set: Settings): void;
}

const OF_THE_DEPLOYMENT: Name[] = [
  'max-num-seqs',
  'max-num-batched-tokens',
  'long-prefill-token-threshold',
  'kv-cache-tokens',
  'replicas',
  'routing',
];
/** The recording is the present traffic, so these can only be tried. Each has an example. */
const OF_THE_TRAFFIC: Settings = { traffic: 1.5, 'tenant-concurrency': 'batch:8' };

/** For each setting, `whatif`'s `--current` and its `--set`. */
export function Controls({ learned, current, set, onCurrent, onSet }: Props): JSX.Element {
  return (
    <table class="settings">
      <thead>
        <tr>
          <td />
          <th>Now</th>
          <th>Try</th>
        </tr>
      </thead>
      <tbody>
        {[...OF_THE_DEPLOYMENT, ...(Object.keys(OF_THE_TRAFFIC) as Name[])].map((name) => (
          <tr key={name}>
            <th>{name}</th>
            <td>
              {OF_THE_DEPLOYMENT.includes(name) && (
                <Field label="Now" name={name} hint={`${learned?.[name] ?? '?'}`} of={current} onChange={onCurrent} />
              )}
            </td>
            <td>
              <Field
                label="Try"
                name={name}
                hint={name in OF_THE_TRAFFIC ? `as in ${OF_THE_TRAFFIC[name]}` : ''}
                of={set}
                onChange={onSet}
              />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

interface FieldProps {
  label: string;
  name: Name;
  hint: string;
  of: Settings;
  onChange(settings: Settings): void;
}

function Field({ label, name, hint, of, onChange }: FieldProps): JSX.Element {
  const value = `${of[name] ?? ''}`;
  const [[text, setText], [problem, setProblem]] = [useState(value), useState('')];
  useEffect(() => {
    setText(value);
    setProblem('');
  }, [value]);
  const commit = ({ currentTarget }: { currentTarget: { value: string } }): void => {
    const { [name]: _, ...others } = of;
    try {
      const given = currentTarget.value.trim();
      onChange(given ? { ...others, [name]: parseSettings(`${name}=${given}`)[name] } : others);
      setProblem('');
    } catch (error) {
      setProblem(`It ${(error as Error).message}`);
    }
  };
  if (name === 'routing')
    return (
      <select aria-label={`${label} ${name}`} class={value ? '' : 'soft'} value={value} onChange={commit}>
        <option value="">{hint}</option>
        {ROUTINGS.map((routing) => (
          <option key={routing}>{routing}</option>
        ))}
      </select>
    );
  return (
    <>
      <input
        aria-label={`${label} ${name}`}
        aria-invalid={problem !== ''}
        placeholder={hint}
        maxLength={256}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onChange={commit}
      />
      {problem && (
        <p class="bad" role="alert">
          {problem}
        </p>
      )}
    </>
  );
}
