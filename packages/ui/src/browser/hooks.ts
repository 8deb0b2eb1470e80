import type { RefObject } from 'preact';
import { useEffect, useLayoutEffect, useState } from 'preact/hooks';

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

/** The key of the picked request lives in the address, so that Back returns to the victim and a link can be shared. */
export function usePickedKey(): [string, (key: string, replace?: boolean) => void] {
  const [key, setKey] = useState(location.hash.slice(1));
  useEffect(() => addEventListener('hashchange', () => setKey(location.hash.slice(1))), []);
  const pick = (next: string, replace = false): void => {
    setKey(next);
    if (next === location.hash.slice(1)) return;
    try {
      history[replace ? 'replaceState' : 'pushState'](null, '', `#${next}`);
    } catch {
      // Sandboxed previews refuse, and so do some browsers while a key is held down. The pick stands.
    }
  };
  return [key, pick];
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
