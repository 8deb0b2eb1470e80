// The Web Worker's side. A search can take a minute, which the page's own thread must not spend.
import {
  advise,
  headroomOf,
  type Present,
  predict,
  type RequestRow,
  type Settings,
  searchOptions,
  simulatePresent,
  summarize,
  type TargetRules,
} from '@tokenwait/core';

const rows: RequestRow[] = [];
let present: Present;

const QUESTIONS = {
  add: (more: readonly RequestRow[]) => void rows.push(...more),
  advise: (targets?: TargetRules) => advise(rows, summarize(rows), targets),
  present(current: Settings, targets?: TargetRules) {
    present = simulatePresent(rows, { current, targets });
    const { model, ...shown } = present;
    return { ...shown, current: model?.current };
  },
  /** These two need `present` to have been asked. */
  search: () => ({
    options: searchOptions(present, (tried) => reply({ tried })),
    headroom: headroomOf(present),
  }),
  predict: (set: Settings) => predict(present, set),
};

export type Questions = typeof QUESTIONS;
/** Each question gets one reply with a `value` or an `error`, in order. Progress comes between them. */
export type Reply = { value: unknown } | { error: string } | { tried: number };

const reply = (message: Reply): void => postMessage(message);

export function answerQuestions(): void {
  addEventListener('message', ({ data: [name, ...args] }: MessageEvent<[keyof Questions, ...unknown[]]>) => {
    try {
      reply({ value: (QUESTIONS[name] as (...args: unknown[]) => unknown)(...args) });
    } catch (error) {
      reply({ error: (error as Error).message });
    }
  });
}
