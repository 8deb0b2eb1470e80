import { pathToFileURL } from 'node:url';

// Each parser takes a value as people type it, or throws an Error that says what would work.

export type Parse<Value> = (text: string) => Value;

const DURATION_UNITS: Record<string, number> = { ms: 1, s: 1000, sec: 1000, m: 60_000, min: 60_000, h: 3_600_000 };
const SIZE_UNITS: Record<string, number> = {
  '': 1,
  b: 1,
  kb: 1e3,
  mb: 1e6,
  gb: 1e9,
  k: 2 ** 10,
  m: 2 ** 20,
  g: 2 ** 30,
  ki: 2 ** 10,
  mi: 2 ** 20,
  gi: 2 ** 30,
  kib: 2 ** 10,
  mib: 2 ** 20,
  gib: 2 ** 30,
};

function quantity(text: string, units: Record<string, number>): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)$/.exec(text.toLowerCase()) ?? [];
  return Number(amount) * (Object.hasOwn(units, unit) ? (units[unit] as number) : Number.NaN);
}

export const milliseconds: Parse<number> = (text) => {
  const ms = quantity(text, DURATION_UNITS);
  if (ms >= 1 && ms <= 86_400_000) return Math.round(ms);
  throw new Error('is not a duration from 1ms to 24h. Give a unit, as in 500ms, 1.5s or 10m.');
};

export const byteSize: Parse<number> = (text) => {
  const bytes = quantity(text, SIZE_UNITS);
  if (bytes >= 1 && bytes <= 2 ** 31) return Math.round(bytes);
  throw new Error('is not a size from 1 byte to 2GiB. Try 64MiB or 500kB.');
};

export const positiveNumber: Parse<number> = (text) => {
  const value = quantity(text, { '': 1 });
  if (value > 0 && value <= 1e6) return value;
  throw new Error('is not a number above 0 and up to 1000000. Try 20.');
};

export const port: Parse<number> = (text) => {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new Error('is not a port. Give a number up to 65535, or 0 for any free one.');
};

export const host: Parse<string> = (text) => {
  const bare = text.replace(/^\[(.*)\]$/, '$1');
  if (/^[\w.-]+$|^[\da-f]*:[\da-f]*:[\da-f:.]*$/i.test(bare)) return bare;
  throw new Error('is not an address. Try 127.0.0.1, or 0.0.0.0 for every interface, with no scheme or port.');
};

export const onOff: Parse<boolean> = (text) => {
  if (/^(true|yes|on|1)$/i.test(text)) return true;
  if (/^(false|no|off|0)$/i.test(text)) return false;
  throw new Error('is neither true nor false.');
};

export const name: Parse<string> = (text) => {
  if (text.length <= 256) return text;
  throw new Error('is longer than 256 characters.');
};

export const path: Parse<string> = (text) => text;

export function httpUrl(text: string, example: string): URL {
  const full = /^[a-z][\w+.-]*:\/\//i.test(text) ? text : `http://${text.replace(/^:(?=\d)/, 'localhost:')}`;
  // A bare number would parse as an IPv4 address.
  if (!URL.canParse(full) || /^(\d+$|https?:?\/[^/]|https?\/)/i.test(text))
    throw new Error(`is not a URL. Try ${example}.`);
  const url = new URL(full);
  if (!/^https?:$/.test(url.protocol)) throw new Error(`must start with http:// or https://, as in ${example}.`);
  if (url.username || url.password) throw new Error('must not hold a user name or password.');
  return url;
}

export const upstreamUrl: Parse<URL> = (text) => {
  const socketPath = /^(?:unix:)?\/*(\/.+)$/i.exec(text)?.[1];
  if (socketPath) return new URL(pathToFileURL(socketPath).href.replace('file://', 'unix:'));
  if (/^unix:\D/i.test(text)) throw new Error("must have the socket's whole path, as in unix:/run/vllm.sock.");
  const url = httpUrl(text, 'http://localhost:8000');
  if (url.search || url.hash) throw new Error('must not have a query. Try the bare address of the server.');
  url.pathname = url.pathname
    .replace(/\/+$/, '')
    .replace(/\/v1(\/(chat\/completions|completions|responses|messages|embeddings|models))?$/, '');
  return url;
};

export const gpuSource: Parse<URL | 'nvidia-smi' | 'none'> = (text) => {
  const word = text.toLowerCase();
  if (word === 'nvidia-smi' || word === 'none') return word;
  const url = httpUrl(text, 'http://localhost:9400/metrics, nvidia-smi or none');
  if (url.pathname === '/') url.pathname = '/metrics';
  return url;
};

export function oneOf<Word extends string>(...words: Word[]): Parse<Word> {
  return (text) => {
    const word = words.find((each) => each === text.toLowerCase());
    if (word) return word;
    throw new Error(`is not one of ${words.join(', ')}.`);
  };
}
