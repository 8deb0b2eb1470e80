import {
  changeWords,
  FIGURE_WORDS,
  formatCount,
  gainWords,
  headroomWords,
  noOptionWords,
  type Option,
  type Prediction,
  type Present,
  type Refusal,
  type Settings,
} from '@tokenwait/core';
import { bold, type Line, table } from '../explain/output.ts';
import { requests, section } from '../explain/shared-lines.ts';

const warning = (text: string): Line[] => ['', { text: `No prediction. ${text}`, style: 'yellow' }];

export function presentLines({ requests: count, measured, baseline, model }: Present): Line[] {
  if (!baseline || !model) return [requests(count)];
  const settings = Object.entries(model.current).flatMap(([name, value]) => (value ? `${name}=${value}` : []));
  const open = Object.entries(model.doubts).flatMap(([name, values]) => (values.length > 0 ? name : []));
  const rows = Object.entries(FIGURE_WORDS).map(([name, show]) => [name, show(measured), show(baseline)]);
  return [
    bold(`The present: ${requests(count)}`),
    ...table([['', 'measured', 'simulated'], ...rows]),
    `  Stated or learned: ${settings.join(' ')}`,
    ...(open.length > 0 ? [`  The recording does not show ${open.join(', ')}, which --current can state.`] : []),
  ];
}

export function predictionLines({ measured }: Present, set: Settings, answer: Prediction | Refusal): Line[] {
  if ('refusal' in answer) return warning(answer.refusal);
  const { predicted, range, groups } = answer;
  const rows = Object.entries(FIGURE_WORDS).map(([name, show]) => [
    name,
    show(measured),
    show(predicted),
    `${show(range.low)} to ${show(range.high)}`,
  ]);
  const columns = ['P50 TTFT', 'P99 TTFT', 'P50 ITL', 'Over the TTFT target'] as const;
  const byGroup = groups.map((group) => [
    `${group.by === 'tenant' ? 'Tenant' : 'Prompts of'} ${group.name}`,
    formatCount(group.requests),
    ...columns.map((name) => `${FIGURE_WORDS[name](group.baseline)} → ${FIGURE_WORDS[name](group.predicted)}`),
  ]);
  return [
    ...section(`With ${changeWords(set)}`, table([['', 'measured', 'predicted', 'likely range'], ...rows], [0, 3])),
    ...section('Who gains and who pays, both simulated', table([['', 'requests', ...columns], ...byGroup])),
  ];
}

export function optionLines(present: Present, { options, headroom }: { options: Option[]; headroom?: number }): Line[] {
  if (present.refusal) return warning(present.refusal);
  const listed = options.flatMap((option, index) => [
    `  ${index + 1}. ${changeWords(option.set)}`,
    `     ${gainWords(present, option)}`,
    `     ${option.cost}`,
  ]);
  return [
    ...section('Options, as simulated', [
      ...(options.length === 0
        ? [`  ${noOptionWords(present)}`]
        : options[0]?.free
          ? []
          : ['  No flag helps. You need:']),
      ...listed,
    ]),
    ...section('Headroom, as simulated', headroom === undefined ? [] : [`  ${headroomWords(headroom)}`]),
  ];
}
