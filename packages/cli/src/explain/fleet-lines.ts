import {
  formatTime,
  type Outage,
  outageWords,
  type SlowReplica,
  slowReplicaWords,
  type Waste,
  wasteWords,
} from '@tokenwait/core';
import { type Line, table } from './output.ts';
import { section } from './shared-lines.ts';

/** As many as someone on call will look at. The JSON has all. */
const MAX_SHOWN_REPLICAS = 5;

export function outageLines(outages: Outage[]): Line[] {
  const lines = outages.map((outage): Line => ({ text: outageWords(outage, formatTime).join(' '), style: 'red' }));
  return lines.length > 0 ? [...lines, ''] : [];
}

export function slowReplicaLines(replicas: SlowReplica[]): Line[] {
  const lines = replicas.slice(0, MAX_SHOWN_REPLICAS).map((replica) => `  ${slowReplicaWords(replica)}`);
  const more = replicas.length - lines.length;
  return section('Slow replicas', more > 0 ? [...lines, `  and ${more} more, which --json lists`] : lines);
}

export function wasteLines(waste: Waste | undefined): Line[] {
  return waste
    ? section('Waste', [...table(wasteWords(waste), [0, 2]), ...(waste.remedy ? [`  ${waste.remedy}`] : [])])
    : [];
}
