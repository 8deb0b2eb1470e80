/** Headers as Node and undici keep them: name, value, name, value. Order, case and repeats survive. */
export type RawHeaders = string[];

const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

/** The headers for the next hop. `changes`, by lower-case name, replace or remove others. */
export function nextHop(raw: RawHeaders, changes: Record<string, string | undefined>): RawHeaders {
  const names = raw.filter((_, index) => index % 2 === 0).map((name) => name.toLowerCase());
  const listed = raw.filter((_, index) => index % 2 === 1 && names[index >> 1] === 'connection');
  const named = new Set(
    listed
      .join()
      .toLowerCase()
      .split(',')
      .map((name) => name.trim()),
  );
  const isDropped = (name = ''): boolean => HOP_BY_HOP.has(name) || named.has(name) || Object.hasOwn(changes, name);
  const headers = raw.filter((_, index) => !isDropped(names[index >> 1]));
  for (const [name, value] of Object.entries(changes)) if (value !== undefined) headers.push(name, value);
  return headers;
}

export function pairsOf(raw: RawHeaders): [string, string][] {
  return Array.from({ length: raw.length / 2 }, (_, index) => [raw[2 * index] ?? '', raw[2 * index + 1] ?? '']);
}

export function headOf(firstLine: string, headers: RawHeaders): Buffer {
  const lines = pairsOf(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`${firstLine}\r\n${lines.join('')}\r\n`, 'latin1');
}
