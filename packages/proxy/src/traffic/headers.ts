/** Headers as Node and undici keep them: name, value, name, value. Order, case and repeats survive. */
export type RawHeaders = string[];

const HOP_BY_HOP = [
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
];

/** The headers for the next hop. `changes`, by lower-case name, replace or remove others. */
export function nextHop(raw: RawHeaders, changes: Record<string, string | undefined>): RawHeaders {
  const pairs = pairsOf(raw);
  const named = pairs.filter(([name]) => name.toLowerCase() === 'connection').flatMap(([, value]) => value.split(','));
  const dropped = new Set([...HOP_BY_HOP, ...Object.keys(changes), ...named.map((name) => name.trim().toLowerCase())]);
  return [
    ...pairs.filter(([name]) => !dropped.has(name.toLowerCase())).flat(),
    ...Object.entries(changes).flatMap(([name, value]) => (value === undefined ? [] : [name, value])),
  ];
}

export function pairsOf(raw: RawHeaders): [string, string][] {
  return Array.from({ length: raw.length / 2 }, (_, index) => [raw[2 * index] ?? '', raw[2 * index + 1] ?? '']);
}

export function headOf(firstLine: string, headers: RawHeaders): Buffer {
  const lines = pairsOf(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`${firstLine}\r\n${lines.join('')}\r\n`, 'latin1');
}
