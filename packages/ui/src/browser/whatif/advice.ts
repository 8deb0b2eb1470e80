import type { Advice } from '@tokenwait/core';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { PageData } from '../../page-data.ts';
import type { View } from '../view.ts';
import { Simulator } from './simulator.ts';

/** Long enough for a held key to repeat, so that only the last time range is simulated. */
const SETTLE_MS = 250;
/** As requests arrive, the remedy is worked out again this often. It takes a second or two of another core. */
const REFRESH_MS = 10_000;

/** The computed remedy that `explain` would give for what is chosen. Empty until it is known, and where there is none. */
export function useAdvice({ key, scope }: View, { targets, isPartOfLoad }: PageData): Advice {
  const { rows, load, analysis, isPrinted } = scope;
  const isWanted = !isPrinted && !isPartOfLoad && rows.length === load.length && (analysis.cause ?? 'none') !== 'none';
  const subject = isWanted ? `${key} ${analysis.cause}` : undefined;
  const [done, setDone] = useState<{ subject: string; advice: Advice }>();
  const latest = useRef(rows);
  latest.current = rows;
  useEffect(() => {
    if (!subject) return;
    let simulator: Simulator | undefined;
    let asked: typeof rows | undefined;
    const refresh = async (): Promise<void> => {
      if (asked !== latest.current && !document.hidden) {
        asked = latest.current;
        simulator = new Simulator(asked);
        // Where it cannot be computed, the cause's fixed sentence stands.
        setDone({ subject, advice: await simulator.ask('advise', targets).catch(() => ({})) });
        simulator.stop();
      }
      timer = setTimeout(refresh, asked ? REFRESH_MS : SETTLE_MS);
    };
    let timer = setTimeout(refresh, SETTLE_MS);
    return () => {
      clearTimeout(timer);
      simulator?.stop();
    };
  }, [subject]);
  if (isPrinted) return analysis.option ? analysis : {};
  return done && done.subject === subject ? done.advice : {};
}
