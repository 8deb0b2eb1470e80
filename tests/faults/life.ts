import { once } from 'node:events';
import { copyFileSync, statSync, truncateSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { dial } from '../kit/client.ts';
import { runProxy } from '../kit/command.ts';
import { scratch } from '../kit/scratch.ts';
import { LONG } from '../kit/size.ts';
import { statusOf } from './load.ts';
import { traceparentOf } from './plan.ts';

/** In blocks of 512 bytes, as `ulimit -f` counts. */
const DISK_BLOCKS = LONG ? 40_000 : 1000;
const CLOCK = new URL('jumping-clock.mjs', import.meta.url).href;

/** One proxy process, from its start to its exit. */
export interface Life {
  proxy: Awaited<ReturnType<typeof runProxy>>;
  agent: http.Agent;
  folder: string;
  stopping: boolean;
  open: Set<Promise<void>>;
  /** Its requests: all, and those that it has surely read, since an upstream saw them or it answered them. */
  sent: Set<number>;
  surelyRead: Set<number>;
  /** Makes room, if the disk is full. Returns whether it was. */
  freeDisk(): boolean;
  status(): Promise<{ inFlight: number; requestsStarted: number; internalErrors: number }>;
  /** Begins a request whose body never comes, which no upstream can end, and returns a function that leaves it. */
  holdOpen(id: number): Promise<() => void>;
  /** As its last words say. */
  dropped(exporter: string): number;
}

let movedFiles = 0;

/** Moves a file's content aside if it has reached the size that `ulimit -f` allows. Returns whether it had. */
export function freeDisk(file: string, blocks: number): boolean {
  // No write can succeed at this size, so none is lost between the copy and the cut.
  if (statSync(file).size < blocks * 512) return false;
  copyFileSync(file, `${file}.moved-${++movedFiles}`);
  truncateSync(file);
  return true;
}

/** With `smallDisk`, the kernel refuses writes past a size. Otherwise the record file rotates often. */
export async function beginLife(upstreams: string[], collector: string, smallDisk: boolean): Promise<Life> {
  const folder = scratch();
  const file = join(folder, 'spans.jsonl');
  const env = {
    NODE_OPTIONS: `--import ${CLOCK}`,
    OTEL_EXPORTER_OTLP_ENDPOINT: collector,
    TOKENWAIT_UPSTREAM: upstreams.join(),
    TOKENWAIT_GPU_METRICS: upstreams.map((url) => `${url}/gpu`).join(),
    TOKENWAIT_SCRAPE_INTERVAL: '50ms',
    TOKENWAIT_HEADERS_TIMEOUT: '5s',
    TOKENWAIT_IDLE_TIMEOUT: '5s',
    TOKENWAIT_RECORD: file,
    TOKENWAIT_MAX_RECORD_SIZE: smallDisk ? '1GiB' : `${DISK_BLOCKS * 512}`,
    TOKENWAIT_MAX_RECORD_FILES: '1000',
  };
  const proxy = await runProxy([], env, smallDisk ? `-f ${DISK_BLOCKS}` : undefined);
  return {
    proxy,
    agent: new http.Agent({ keepAlive: true }),
    folder,
    stopping: false,
    open: new Set(),
    sent: new Set(),
    surelyRead: new Set(),
    freeDisk: () => smallDisk && freeDisk(file, DISK_BLOCKS),
    status: () => statusOf(proxy),
    async holdOpen(id) {
      const head = `POST /v1/embeddings HTTP/1.1\r\nhost: proxy\r\ntraceparent: ${traceparentOf(id)}\r\n`;
      const { socket } = dial(proxy.url, `${head}expect: 100-continue\r\ncontent-length: 9\r\n\r\n`);
      await once(socket, 'data');
      return () => void socket.destroy();
    },
    dropped: (exporter) =>
      Number(
        new RegExp(`^${exporter}: the spans of (\\d+) requests`, 'm').exec(proxy.stderr.items.join('\n'))?.[1] ?? 0,
      ),
  };
}
