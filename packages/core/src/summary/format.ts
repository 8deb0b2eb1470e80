import { formatCount, formatSeconds } from '../numbers.ts';

/** A small share does not round to nothing. */
export const percent = (share: number): string =>
  `${share < 0.095 ? Number((share * 100).toPrecision(1)) : Math.round(share * 100)}%`;

/** For a share that is compared with a limit, where 99.5% must not read as 100%. */
export const precisePercent = (share: number): string => `${Number((share * 100).toFixed(2))}%`;

/** Whole milliseconds are too coarse for the gap between tokens. */
export const formatItl = (seconds: number): string =>
  seconds < 0.1 ? `${(seconds * 1000).toFixed(1)} ms` : formatSeconds(seconds);

export const plural = (value: number, noun: string, nouns = `${noun}s`): string =>
  `${formatCount(value)} ${Math.round(value) === 1 ? noun : nouns}`;

/** For a cell whose value may be unknown. */
export const orDash = (value: number | undefined, format: (value: number) => string): string =>
  value === undefined ? '-' : format(value);

/** In UTC, to the second. */
export const formatTime = (epochMs: number): string => new Date(epochMs).toISOString().replace(/\.\d+Z$/, 'Z');

/** Durations are shown in whole milliseconds, so a shorter one would read as 0 ms. */
export const MIN_SHOWN_SECONDS = 0.0005;
