import type { RequestRow } from '@tokenwait/core';
import { KINDS, type Kind, kindOf, LOWER_BOUND_PATH } from '../model/causes.ts';
import { clock, day } from '../model/format.ts';
import type { Lane } from '../model/lanes.ts';
import { isOffScale } from '../model/rows.ts';
import { timeTicks, waitTicks } from '../model/scales.ts';
import { FAILURES, LANE, type Layout, PLOT } from './layout.ts';

type Pen = CanvasRenderingContext2D;
type Colour = (name: string) => string;

export function draw(canvas: HTMLCanvasElement, layout: Layout, rows: readonly RequestRow[], lanes: Lane[]): void {
  canvas.width = layout.width * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  const pen = canvas.getContext('2d');
  if (!pen) return;
  // Only a computed colour has light-dark() resolved.
  const colour: Colour = (name) => {
    canvas.style.color = `var(--${name})`;
    return getComputedStyle(canvas).color;
  };
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = 'middle';
  drawAxes(pen, layout, colour);
  for (const [index, lane] of lanes.entries()) drawLane(pen, layout, lane, LANE.top + index * LANE.pitch, colour);
  if (rows.some(isOffScale)) drawFailureStrip(pen, layout, colour);
  drawMarks(pen, layout, rows, colour);
}

function drawFailureStrip(pen: Pen, { left, right }: Layout, colour: Colour): void {
  pen.fillStyle = colour('failed');
  pen.textAlign = 'right';
  pen.fillText('Failed', left - 8, FAILURES.top + FAILURES.height / 2);
  pen.globalAlpha = 0.1;
  pen.fillRect(left, FAILURES.top, right - left, FAILURES.height);
  pen.globalAlpha = 1;
}

function drawAxes(pen: Pen, { left, right, window, range, x, y }: Layout, colour: Colour): void {
  const [grid, ink] = [colour('grid'), colour('soft')];
  pen.textAlign = 'right';
  for (const seconds of waitTicks(range)) {
    pen.fillStyle = grid;
    pen.fillRect(left, Math.round(y(seconds)), right - left, 1);
    pen.fillStyle = ink;
    pen.fillText(seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds} s`, left - 8, y(seconds));
  }
  pen.textAlign = 'center';
  const { step, ticks } = timeTicks(window, Math.max(3, (right - left) / 90));
  for (const ms of ticks) {
    const time = step < 60_000 ? clock(ms, step < 1000) : clock(ms).slice(0, 5);
    pen.fillStyle = grid;
    pen.fillRect(Math.round(x(ms)), PLOT.top, 1, PLOT.bottom - PLOT.top + 4);
    if (x(ms) > right - 12) continue; // The heading of the lanes' values is there.
    pen.fillStyle = ink;
    pen.fillText(step >= 3_600_000 ? `${day(ms)} ${time}` : time, x(ms), PLOT.bottom + 14);
  }
}

function drawLane(pen: Pen, { left, right }: Layout, lane: Lane, top: number, colour: Colour): void {
  const bottom = top + LANE.height;
  pen.fillStyle = colour('well');
  pen.fillRect(left, top, right - left, LANE.height);
  const eachCell = (cells: Float64Array, paint: (x: number, width: number, value: number) => void): void => {
    // On the device's pixels, or a seam shows between cells.
    const edge = (cell: number): number =>
      Math.round((left + (cell / cells.length) * (right - left)) * devicePixelRatio) / devicePixelRatio;
    for (const [cell, value] of cells.entries()) if (value >= 0) paint(edge(cell), edge(cell + 1) - edge(cell), value);
  };
  const [area, line] = [colour('lane-area'), colour('lane-line')];
  eachCell(lane.cells, (x, width, value) => {
    const height = Math.round(Math.min(1, value / lane.full) * (LANE.height - 2)) + 1;
    pen.fillStyle = area;
    pen.fillRect(x, bottom - height, width, height);
    pen.fillStyle = line;
    pen.fillRect(x, bottom - height, width, 1);
  });
  if (!lane.throttled) return;
  pen.fillStyle = colour('slow_engine');
  eachCell(lane.throttled, (x, width, value) => {
    for (let at = Math.ceil(x / 4) * 4; value > 0 && at < x + width; at += 4) pen.fillRect(at, top, 1.5, LANE.height);
  });
}

function drawMarks(pen: Pen, layout: Layout, rows: readonly RequestRow[], colour: Colour): void {
  // Marks of one kind that fall on the same spot are drawn once, which bounds the work by the chart's area.
  const spots = new Map(Object.keys(KINDS).map((kind) => [kind as Kind, new Map<number, RequestRow>()]));
  for (const row of rows) {
    const spot = (layout.x(row.startMs) >> 1) * 1024 + (layout.yOf(row) >> 1);
    spots.get(kindOf(row))?.set(row.ttft === undefined ? -spot : spot, row);
  }
  const size = rows.length > 20_000 ? 0.55 : rows.length > 5000 ? 0.7 : 1;
  // The rarest last, so that the crowd does not hide them.
  const order = [...spots].sort(([a, as], [b, bs]) => Number(b === 'none') - Number(a === 'none') || bs.size - as.size);
  for (const [kind, marks] of order) {
    const [shape, arrow] = [new Path2D(KINDS[kind].path), new Path2D(LOWER_BOUND_PATH)];
    const [fill, halo] = [colour(kind), colour('card')];
    pen.fillStyle = fill;
    pen.lineWidth = 1.4;
    const scale = size * devicePixelRatio;
    for (const row of marks.values()) {
      const [x, y] = [layout.x(row.startMs), layout.yOf(row)];
      if (kind === 'none' && size < 1 && row.ttft !== undefined) {
        pen.fillRect(x - 1, y - 1, 2, 2); // At this size a square looks the same as a circle, and costs far less.
        continue;
      }
      pen.setTransform(scale, 0, 0, scale, x * devicePixelRatio, y * devicePixelRatio);
      if (kind !== 'none' && size === 1) {
        pen.strokeStyle = halo;
        pen.stroke(shape);
      }
      pen.fill(shape);
      if (row.ttft === undefined && !isOffScale(row)) {
        pen.strokeStyle = fill;
        pen.stroke(arrow);
      }
      pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    }
  }
}
