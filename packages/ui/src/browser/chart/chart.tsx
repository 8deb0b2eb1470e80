import type { RequestRow, TimeRange } from '@tokenwait/core';
import type { JSX, RefObject } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { type Theme, useWidth } from '../hooks.ts';
import type { Lane } from '../model/lanes.ts';
import { between, isIn } from '../model/rows.ts';
import type { WaitRange } from '../model/scales.ts';
import { draw } from './draw.ts';
import { extended, rowForKey } from './keys.ts';
import { layoutOf, rowAt } from './layout.ts';
import { Band, LaneLabels, Restart, Ring, Tip } from './overlay.tsx';

interface Props {
  box: RefObject<HTMLDivElement | null>;
  /** Those that failed or have a TTFT or a lower bound, inside the window, in order of start. */
  rows: readonly RequestRow[];
  lanes: Lane[];
  window: TimeRange;
  range: WaitRange;
  /** When the proxy was restarted. */
  restarts: number[];
  theme: Theme;
  picked?: RequestRow;
  blocker?: RequestRow;
  selection?: TimeRange;
  onPick(row: RequestRow | undefined, replace?: boolean): void;
  onSelection(selection: TimeRange, replace?: boolean): void;
  /** After a pick or a selection by pointer. One by keyboard leaves the chart in view. */
  onPointed(): void;
}

/** Pixels that a press may wander and still be a click. */
const CLICK_SLOP_PIXELS = 5;

export function Chart(props: Props): JSX.Element {
  const { box, rows, lanes, window, range, theme, picked, blocker, selection, onPick, onSelection } = props;
  const canvas = useRef<HTMLCanvasElement>(null);
  const width = useWidth(box);
  const layout = useMemo(() => layoutOf(width, lanes.length, window, range), [width, lanes, window, range]);
  useLayoutEffect(() => {
    if (canvas.current && width > 0) draw(canvas.current, layout, rows, lanes);
  }, [layout, rows, lanes, theme]);

  const [pointer, setPointer] = useState<{ x: number; y: number }>();
  const press = useRef<{ x: number; ms: number }>(undefined);
  const anchor = useRef(0);
  const pointOf = (event: PointerEvent): { x: number; y: number } => {
    const { left = 0, top = 0 } = box.current?.getBoundingClientRect() ?? {};
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const draggedTo = (x: number): TimeRange | undefined =>
    press.current && Math.abs(x - press.current.x) > CLICK_SLOP_PIXELS
      ? between(press.current.ms, layout.timeAt(x))
      : undefined;

  const onPointerDown = (event: PointerEvent): void => {
    if (event.button !== 0) return;
    const { x } = pointOf(event);
    press.current = { x, ms: layout.timeAt(x) };
    box.current?.setPointerCapture(event.pointerId);
  };
  const onPointerUp = (event: PointerEvent): void => {
    if (!press.current) return;
    const { x, y } = pointOf(event);
    const dragged = draggedTo(x);
    anchor.current = press.current.ms;
    press.current = undefined;
    const row = dragged ? undefined : rowAt(rows, layout, x, y);
    if (dragged) onSelection(dragged);
    else onPick(row);
    if (dragged || row) props.onPointed();
  };
  const onPointerGone = (): void => {
    press.current = undefined;
    setPointer(undefined);
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.altKey || event.ctrlKey || event.metaKey || !/^(Arrow|Home|End)/.test(event.key)) return;
    event.preventDefault();
    if (event.shiftKey && /Left|Right/.test(event.key)) {
      const direction = event.key === 'ArrowRight' ? 1 : -1;
      if (picked) anchor.current = Math.floor(picked.startMs) + Number(direction < 0);
      else if (!selection) anchor.current = direction > 0 ? window.from : window.to;
      // A selection that came with the address has no anchor yet.
      else if (anchor.current !== selection.to) anchor.current = selection.from;
      onSelection(extended(picked ? undefined : selection, anchor.current, direction, window), selection !== undefined);
      return;
    }
    const row = rowForKey(event.key, rows, picked);
    if (row) onPick(row, picked !== undefined);
  };

  const dragged = pointer && draggedTo(pointer.x);
  const hovered = pointer && !dragged ? rowAt(rows, layout, pointer.x, pointer.y) : undefined;
  const pickedAt = picked && isIn(window, picked) ? picked.startMs : undefined;
  const at = pointer ? (hovered?.startMs ?? layout.timeAt(pointer.x)) : pickedAt;
  const band = dragged ?? selection;
  return (
    <div
      ref={box}
      class={hovered ? 'chart over' : 'chart'}
      style={{ height: `${layout.height}px` }}
      role="application"
      aria-label="Time to first token of each request"
      aria-describedby="keys"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: it takes the arrow keys.
      tabIndex={0}
      onPointerDown={onPointerDown}
      onPointerMove={(event) => setPointer(pointOf(event))}
      onPointerUp={onPointerUp}
      onPointerLeave={onPointerGone}
      onPointerCancel={onPointerGone}
      onKeyDown={onKeyDown}
    >
      <canvas ref={canvas} />
      <LaneLabels layout={layout} lanes={lanes} at={at} />
      {props.restarts.map((ms) => (
        <Restart key={ms} layout={layout} ms={ms} />
      ))}
      {band && <Band layout={layout} selection={band} />}
      {at !== undefined && <Band layout={layout} selection={between(at, at)} />}
      <Ring layout={layout} row={blocker} as="blocker" />
      <Ring layout={layout} row={picked} as="picked" />
      <Ring layout={layout} row={hovered} as="hovered" />
      {hovered && <Tip layout={layout} row={hovered} />}
    </div>
  );
}
