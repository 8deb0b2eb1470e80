import type { RequestRow } from '@tokenwait/core';
import type { Questions, Reply } from './worker.ts';

/** Copying rows to a worker holds up the page's thread, for some milliseconds at this many. */
const ROWS_PER_MESSAGE = 1000;
const NO_WORKER = 'The simulator could not run. This browser, or what shows this page, may not allow Web Workers.';

let scriptUrl: string | undefined;

/** A Web Worker that holds some requests, and answers questions about them in turn. */
export class Simulator {
  onProgress?: (tried: number) => void;
  readonly #pending: { resolve(value: unknown): void; reject(error: Error): void }[] = [];
  readonly #loaded: Promise<void>;
  #worker: Worker | undefined;

  constructor(rows: readonly RequestRow[]) {
    this.#loaded = this.#load(rows);
  }

  async ask<Name extends keyof Questions>(
    name: Name,
    ...args: Parameters<Questions[Name]>
  ): Promise<ReturnType<Questions[Name]>> {
    await this.#loaded;
    return this.#send(name, ...args) as Promise<ReturnType<Questions[Name]>>;
  }

  /** What has been asked is then never answered. */
  stop(): void {
    this.#worker?.terminate();
  }

  async #load(rows: readonly RequestRow[]): Promise<void> {
    scriptUrl ??= URL.createObjectURL(new Blob([document.getElementById('code')?.textContent ?? '']));
    this.#worker = new Worker(scriptUrl);
    this.#worker.onerror = () => {
      for (const { reject } of this.#pending.splice(0)) reject(new Error(NO_WORKER));
    };
    this.#worker.onmessage = ({ data }: MessageEvent<Reply>) => {
      if ('tried' in data) this.onProgress?.(data.tried);
      else if ('error' in data) this.#pending.shift()?.reject(new Error(data.error));
      else this.#pending.shift()?.resolve(data.value);
    };
    for (let from = 0; from < rows.length; from += ROWS_PER_MESSAGE)
      await this.#send('add', rows.slice(from, from + ROWS_PER_MESSAGE));
  }

  #send(...question: unknown[]): Promise<unknown> {
    this.#worker?.postMessage(question);
    return new Promise((resolve, reject) => this.#pending.push({ resolve, reject }));
  }
}
