import { JsonScanner, sum } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';
import JSON5 from 'json5';
import { parsed } from '../spans/span.ts';

export interface DocumentListener {
  onDocument(document: unknown): void;
  /** A line or document that is cut short, or is not JSON. `begun` is whether it started as a document does. */
  onBroken(begun: boolean): void;
}

/** A larger document is parsed in parts of about this size, since parsing takes several times the text's memory. */
const PART_BYTES = 2 ** 20;
/** For what cannot be divided: one span, or one Jaeger trace. */
const MAX_MEBIBYTES = 32;
/** A benchmark's results are one document, with every prompt or every token's time. V8 holds no string of twice this. */
const MAX_BENCHMARK_MEBIBYTES = 256;
/** The first keys of the results of `vllm bench serve`, and of GuideLLM. */
const BENCHMARK_START = /^\{\s*"(date|backend|metadata|benchmarks)"/;
/** A span's attribute values lie about 15 levels deep. */
const MAX_DEPTH = 100;
/** The paths of the arrays whose items stand alone. A Jaeger trace's spans do not: their processes follow them. */
const DIVISIBLE =
  /^(result\.|trace\.)?(data|(resourceSpans|batches)(\.(scopeSpans|instrumentationLibrarySpans)(\.spans)?)?)$/;
/** The depth of the items of `result.resourceSpans[].scopeSpans[].spans`. */
const MAX_DIVISIBLE_DEPTH = 7;
/** What may stand between documents: the marks of an array of them, a comment, or the fence of a pasted block. */
const SEPARATORS = /^[\s,[\]\p{Cc}]*($|#|\/\/|```)/u;

/** Finds the JSON objects in any text, and divides a large one into small ones of the same shape. */
export class DocumentSplitter {
  readonly #listener: DocumentListener;
  #scanner = new JsonScanner();
  /** What the scanner has read of the open document. */
  #buffer = Buffer.alloc(0);
  #bytes = 0;
  #strayText = false;

  constructor(listener: DocumentListener) {
    this.#listener = listener;
  }

  get idle(): boolean {
    return this.#scanner.depth === 0;
  }

  /** Takes a line, or a part of one. */
  push(line: string): void {
    const bytes = Buffer.from(line);
    for (let at = 0; at < bytes.length; ) {
      if (this.idle) {
        const start = bytes.indexOf('{', at);
        // Text in front of a document, such as a log's timestamp, loses nothing. A line of text alone is counted.
        this.#strayText = start < 0 && (this.#strayText || !SEPARATORS.test(bytes.toString('utf8', at)));
        if (start < 0) return;
        at = start;
      }
      // The scanner stops at the document's end or, once there is a part's worth, at the end of each item.
      const large = this.#bytes + bytes.length - at > PART_BYTES;
      at += this.#scan(at > 0 ? bytes.subarray(at) : bytes, large ? MAX_DIVISIBLE_DEPTH : 0);
      if (this.#scanner.deepest > MAX_DEPTH)
        throw new SourceError(`its JSON is nested over ${MAX_DEPTH} deep, which no span is.`);
      if (this.idle) this.#handOver('');
      else if (this.#bytes > PART_BYTES && this.#scanner.stopped) this.#divide();
    }
    if (this.#bytes <= MAX_MEBIBYTES * 2 ** 20) return;
    const most = BENCHMARK_START.test(this.#buffer.toString('utf8', 0, 64)) ? MAX_BENCHMARK_MEBIBYTES : MAX_MEBIBYTES;
    if (this.#bytes > most * 2 ** 20)
      throw new SourceError(`it holds one trace or value of over ${most} MB, which cannot be read at once.`);
  }

  /** A JSON string cannot hold a line break, so a line that ends inside one was cut. */
  endLine(): void {
    if (this.#scanner.inString || this.#strayText) this.abandon();
  }

  abandon(): void {
    if (!this.idle || this.#strayText) this.#listener.onBroken(this.#begun);
    this.#restart();
  }

  get #begun(): boolean {
    return /^\{\s*"/.test(this.#buffer.toString('utf8', 0, this.#bytes));
  }

  #scan(bytes: Buffer, stopDepth?: number): number {
    const read = this.#scanner.push(bytes, stopDepth);
    const size = this.#bytes + read;
    if (size > this.#buffer.length) this.#buffer = Buffer.concat([this.#buffer], 2 * size);
    this.#buffer.set(read < bytes.length ? bytes.subarray(0, read) : bytes, this.#bytes);
    this.#bytes = size;
    return read;
  }

  /** Closes the document after the item that has just ended, and goes on in a new one that opens as this one did. */
  #divide(): void {
    const { open } = this.#scanner;
    if (!open.at(-1)?.isArray) return;
    // An object is kept up to its open member, since that holds the resource. An array loses its earlier items.
    const heads = open.map(({ start, isArray }, depth) =>
      this.#buffer.subarray(start, isArray ? start + 1 : open[depth + 1]?.start),
    );
    const path = heads.flatMap((head) => /"(\w+)"\s*:\s*$/.exec(String(head.subarray(-64)))?.[1] ?? []).join('.');
    if (!DIVISIBLE.test(path) || sum(heads.map((head) => head.length)) > PART_BYTES / 2) return;
    const closers = open.map(({ isArray }) => (isArray ? ']' : '}')).reverse();
    // The null stands in for the items that are gone, because a comma may come next.
    const opening = Buffer.concat([...heads, Buffer.from('null')]);
    this.#handOver(closers.join(''));
    this.#scan(opening);
  }

  #handOver(closers: string): void {
    const text = this.#buffer.toString('utf8', 0, this.#bytes) + closers;
    const document = parsed(text) ?? parsed(text, parseLeniently);
    if (document) this.#listener.onDocument(document);
    else this.#listener.onBroken(this.#begun);
    this.#restart();
  }

  #restart(): void {
    this.#scanner = new JsonScanner();
    this.#bytes = 0;
    this.#strayText = false;
  }
}

/** Python writes NaN and Infinity, which stand for unknown, and an edit by hand leaves a comma behind. */
const parseLeniently = (text: string): unknown =>
  JSON5.parse(text, (_key, value) => (typeof value === 'number' && !Number.isFinite(value) ? null : value));
