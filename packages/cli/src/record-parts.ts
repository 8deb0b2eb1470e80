import { readdir, realpath, rename, rm } from 'node:fs/promises';
import { join, parse } from 'node:path';

// `spans.jsonl` becomes `spans.part-000001.jsonl`, and so on. Numbers, because a clock can go back.

function partName(path: string, number: number): string {
  const { dir, name, ext } = parse(path);
  return join(dir, `${name}.part-${String(number).padStart(6, '0')}${ext}`);
}

/** The numbers of the earlier parts that lie beside a record file, oldest first. */
async function partsOf(path: string): Promise<number[]> {
  const { dir, name } = parse(path);
  const numbers = (await readdir(dir || '.')).flatMap((entry) => {
    const number = Number.parseInt(entry.slice(`${name}.part-`.length), 10);
    return number > 0 && partName(path, number) === join(dir, entry) ? [number] : [];
  });
  return numbers.sort((a, b) => a - b);
}

/** A whole recording, oldest first. Where nothing has been rotated, or this is no recording, the path as it is. */
export async function withParts(path: string): Promise<string | string[]> {
  const real = await realpath(path).catch(() => path);
  const parts = await partsOf(real).catch(() => []);
  return parts.length > 0 ? [...parts.map((number) => partName(real, number)), real] : path;
}

/** Makes the file the newest part, and deletes the oldest parts until `keep` are left. */
export async function rotate(path: string, keep: number, log: (line: string) => void): Promise<void> {
  const parts = await partsOf(path);
  const next = (parts.at(-1) ?? 0) + 1;
  await rename(path, partName(path, next));
  log(`record: reached --max-record-size, and moved to ${partName(path, next)}`);
  for (const number of [...parts, next].slice(0, -keep)) {
    await rm(partName(path, number), { force: true });
    log(`record: deleted ${partName(path, number)}, the oldest past --max-record-files`);
  }
}
