import { endMsOf, type RequestRow, type TimeRange } from '@tokenwait/core';
import { percent, short } from './format.ts';
import { clamp, shareOf } from './scales.ts';

/** Equal cells across the window. NaN is unknown, and is drawn as a gap. */
type Cells = Float64Array;

export interface Lane {
  name: string;
  cells: Cells;
  /** The highest cell. Absent where none is known. */
  peak?: number;
  /** The value at the top of the lane. */
  full: number;
  text(value: number): string;
  /** What to say in an empty lane. */
  missing: string;
  /** Above 0 where the GPU was throttled. */
  throttled?: Cells;
}

/** About four pixels each, on a laptop's screen. */
const GAUGE_CELLS = 240;
const NO_METRICS = "no readings from vLLM's /metrics";

export function lanesOf(rows: readonly RequestRow[], window: TimeRange): Lane[] {
  const open = rows.filter((row) => row.startMs <= window.to && endMsOf(row) >= window.from);
  const replicas = new Map<string | undefined, RequestRow[]>();
  for (const row of open) replicas.get(row.replica)?.push(row) ?? replicas.set(row.replica, [row]);
  const gauge = (read: Read): Cells => worst([...replicas.values()].map((each) => gaugeOf(each, window, read)));
  // A rate needs a second or more, and several requests, in each cell.
  const size = Math.round(clamp(Math.min((window.to - window.from) / 1000, Math.max(30, open.length / 4)), 1, 120));
  const total = (read: Read, during = arrival): Cells => totalOf(open, window, size, read, during);
  const perSecond = (cells: Cells): Cells => cells.map((value) => (value * size * 1000) / (window.to - window.from));

  const prompts = total((row) => (row.cachedTokens === undefined ? undefined : row.inputTokens));
  const hitRate = total((row) => (row.inputTokens === undefined ? undefined : row.cachedTokens)).map(
    (cached, cell) => cached / (prompts[cell] ?? 0),
  );
  const [queue, kv] = [gauge((row) => row.waiting), gauge((row) => row.kvCacheUsage)];
  const [preemptions, gpu] = [gauge((row) => row.preemptions), gauge((row) => row.gpuUtilization)];
  const [requests, tokens] = [total(() => 1), total((row) => row.outputTokens, decoding)];
  return [
    lane('Queue', queue, NO_METRICS),
    lane('KV usage', kv, NO_METRICS, true),
    lane('Preemptions', preemptions, NO_METRICS),
    lane('Cache hit rate', hitRate, 'needs --enable-prompt-tokens-details on vLLM', true),
    { ...lane('GPU busy', gpu, 'needs --gpu-metrics', true), throttled: gauge((row) => row.throttleReasons?.length) },
    lane('Requests/s', perSecond(zeroInGaps(requests)), 'no requests'),
    lane('Tokens out/s', perSecond(zeroInGaps(tokens)), 'no reply had a token count'),
  ];
}

/** `share` runs from 0 to 1 across the window. */
export function valueAt(cells: Cells | undefined, share: number): number | undefined {
  const value = cells?.[clamp(Math.floor(share * cells.length), 0, cells.length - 1)];
  return Number.isNaN(value) ? undefined : value;
}

type Read = (row: RequestRow) => number | undefined;

function lane(name: string, cells: Cells, missing: string, isShare = false): Lane {
  const known = cells.filter((value) => !Number.isNaN(value));
  const peak = known.length > 0 ? Math.max(...known) : undefined;
  return { name, cells, peak, missing, full: isShare ? 1 : peak || 1, text: isShare ? percent : short };
}

/**
 * A row has the highest reading of its whole life. So of the rows that span a cell the lowest says most about it,
 * and of those too short to span one, the highest.
 */
function gaugeOf(rows: readonly RequestRow[], window: TimeRange, read: Read): Cells {
  const [spanning, touching, brief] = [unknown(GAUGE_CELLS), unknown(GAUGE_CELLS), unknown(GAUGE_CELLS)];
  for (const row of rows) {
    const value = read(row);
    if (value === undefined) continue;
    const from = shareOf(window, row.startMs) * GAUGE_CELLS;
    const to = shareOf(window, endMsOf(row)) * GAUGE_CELLS;
    const isBrief = Math.ceil(from) >= Math.floor(to);
    for (let cell = Math.max(0, Math.floor(from)); cell <= Math.min(to, GAUGE_CELLS - 1); cell++) {
      // Negated comparisons, so that any value beats NaN.
      if (isBrief && !((brief[cell] as number) >= value)) brief[cell] = value;
      const least = cell >= from && cell + 1 <= to ? spanning : touching;
      if (!((least[cell] as number) <= value)) least[cell] = value;
    }
  }
  return worst([spanning.map((value, cell) => (value >= 0 ? value : (touching[cell] as number))), brief]);
}

function worst(all: Cells[]): Cells {
  const cells = unknown(GAUGE_CELLS);
  for (const each of all) {
    each.forEach((value, cell) => {
      if (value > (cells[cell] as number) || Number.isNaN(cells[cell])) cells[cell] = value;
    });
  }
  return cells;
}

const arrival = (row: RequestRow): TimeRange => ({ from: row.startMs, to: row.startMs });
const decoding = (row: RequestRow): TimeRange => ({ from: row.startMs + (row.ttft ?? 0) * 1000, to: endMsOf(row) });

/** Each row's amount, times its weight, is spread evenly over the cells that `during` covers. */
function totalOf(rows: readonly RequestRow[], window: TimeRange, size: number, read: Read, during = arrival): Cells {
  const cells = unknown(size);
  for (const row of rows) {
    const amount = read(row);
    if (amount === undefined) continue;
    const range = during(row);
    const [from, to] = [shareOf(window, range.from) * size, shareOf(window, range.to) * size];
    for (let cell = Math.max(0, Math.floor(from)); cell <= Math.min(Math.max(from, to), size - 1); cell++) {
      const share = to > from ? (Math.min(to, cell + 1) - Math.max(from, cell)) / (to - from) : 1;
      cells[cell] = (cells[cell] || 0) + amount * share * (row.weight ?? 1);
    }
  }
  return cells;
}

/** Between two known cells nothing happened. Before the first and after the last, we were not told. */
function zeroInGaps(cells: Cells): Cells {
  const [first, last] = [cells.findIndex((value) => value >= 0), cells.findLastIndex((value) => value >= 0)];
  return cells.map((value, cell) => (cell > first && cell < last ? value || 0 : value));
}

const unknown = (size: number): Cells => new Float64Array(size).fill(Number.NaN);
