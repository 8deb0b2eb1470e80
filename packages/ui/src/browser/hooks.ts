import type { RefObject } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';

export type Theme = 'light' | 'dark';

/** Follows the system until the user chooses. */
export function useTheme(): [Theme, () => void] {
  const [system] = useState(() => matchMedia('(prefers-color-scheme: dark)'));
  const [theme, setTheme] = useState<Theme>(system.matches ? 'dark' : 'light');
  useEffect(() => system.addEventListener('change', () => setTheme(system.matches ? 'dark' : 'light')), [system]);
  // Not in an effect: the chart's own effect, which reads the colours, would run first.
  document.documentElement.style.colorScheme = theme;
  return [theme, () => setTheme(theme === 'dark' ? 'light' : 'dark')];
}

/** Less of the panel than this shows its heading and nothing else. */
const MIN_VISIBLE_PIXELS = 200;

interface PanelFocus {
  panel: RefObject<HTMLElement | null>;
  chart: RefObject<HTMLDivElement | null>;
  /** Scrolls to the panel if it is out of sight, as under the chart on a phone. */
  reveal(): void;
  /** Also moves the focus into it. */
  enter(): void;
}

/** When the panel closes, or the button that had the focus vanishes with `changes`, the focus goes back where it came from. */
export function usePanelFocus(isOpen: boolean, changes: unknown[]): PanelFocus {
  const [panel, chart] = [useRef<HTMLElement>(null), useRef<HTMLDivElement>(null)];
  const opener = useRef<HTMLElement>(undefined);
  const isFirst = useRef(true);
  const hasFocus = (): boolean => panel.current?.contains(document.activeElement) === true;
  useLayoutEffect(() => {
    const isLost = !isFirst.current && document.activeElement === document.body;
    isFirst.current = false;
    if (isOpen && isLost) panel.current?.focus({ preventScroll: true });
    if (isOpen) return;
    if (isLost || hasFocus()) (opener.current?.isConnected ? opener.current : chart.current)?.focus();
    opener.current = undefined;
  }, changes);
  const reveal = (): void => {
    const top = panel.current?.getBoundingClientRect().top ?? 0;
    // A jump would put a button of the panel under the finger, in time for the click that follows a tap.
    if (top < 0 || top > innerHeight - MIN_VISIBLE_PIXELS) panel.current?.scrollIntoView({ behavior: 'smooth' });
  };
  const enter = (): void => {
    if (!hasFocus()) opener.current = document.activeElement as HTMLElement;
    panel.current?.focus({ preventScroll: true });
    reveal();
  };
  return { panel, chart, reveal, enter };
}

export function useWidth(ref: RefObject<HTMLElement | null>): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry?.contentRect.width ?? 0)));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, [ref]);
  return width;
}
