import { pipeline } from 'node:stream';
import { constants, createGunzip } from 'node:zlib';
import { SourceError } from '@tokenwait/signals';
import { fileTypeFromBuffer } from 'file-type';
import iconv from 'iconv-lite';

type Bytes = AsyncIterable<Uint8Array>;

/** Enough for the signature of any archive. */
const HEAD_BYTES = 64;
/** A gzipped file can be gzipped again by a download, but not for ever. */
const MAX_GZIP_LAYERS = 2;
/** Spans shrink 10 to 30 times, and a decompression bomb about 1,000 times. */
const MAX_EXPANSION_RATIO = 200;
/** Up to this size any ratio is harmless. */
const ANY_EXPANSION_BYTES = 4 * 2 ** 20;

const ZSTD = 'it is compressed with zstd. Unpack it with zstd -d, or turn compression off where it is written.';
/** The Collector's file exporter compresses each batch alone, and puts its length before it. See its README, "File Format". */
const FRAMED_ZSTD =
  "it is compressed with zstd, and the Collector's file exporter has put a length before each frame. Read it with: " +
  `perl -e 'while (read STDIN, $n, 4) { read STDIN, $frame, unpack "N", $n; print $frame }' < FILE | zstdcat | tokenwait explain -`;
/** Why a file is refused, by its media type. */
const ARCHIVES: Record<string, string> = {
  'application/zip': 'it is a zip archive. Unpack it, and give the folder.',
  'application/zstd': ZSTD,
  'application/x-bzip2': 'it is compressed with bzip2. Unpack it first: only gzip is read.',
  'application/x-xz': 'it is compressed with xz. Unpack it first: only gzip is read.',
  'application/gzip': 'it is gzipped more than twice over. Unpack it first.',
};
/** The same, by the first bytes in hex. The Collector's file exporter puts a 4-byte length before a binary message. */
const SIGNATURES: [RegExp, string][] = [
  [/^.{8}28b52ffd/, FRAMED_ZSTD],
  [
    /^(00.{6})?0a([89a-f].){1,3}[0-7].0a/,
    "it is protobuf, not JSON. In the Collector's file exporter, set format: json.",
  ],
  [/^(fffe0000|0000feff)/, 'it is UTF-32. Save it as UTF-8.'],
];
/** A byte order mark, as PowerShell's `>` writes it, or ASCII with a zero in every other byte. */
const UTF_16 = /^(fffe|feff|..00..00|00..00..)/;

/** The text of a file, which may be gzipped. `onDamage` tells of a broken gzip stream. */
export async function* textOf(source: Bytes, onDamage: () => void): AsyncGenerator<string> {
  const file = await peek(source);
  const maxBytes = (): number => Math.max(ANY_EXPANSION_BYTES, MAX_EXPANSION_RATIO * file.bytesRead());
  try {
    let content = file;
    for (let layer = 0; layer < MAX_GZIP_LAYERS && content.mediaType === 'application/gzip'; layer++)
      content = await peek(gunzip(content.bytes, maxBytes, onDamage));
    const problem = ARCHIVES[content.mediaType] ?? SIGNATURES.find(([start]) => start.test(content.hex))?.[1];
    if (problem) throw new SourceError(problem);

    const decoder = iconv.getDecoder(UTF_16.test(content.hex) ? 'utf-16' : 'utf-8');
    for await (const chunk of content.bytes) yield decoder.write(chunk as Buffer);
    yield decoder.end() ?? '';
  } finally {
    file.close();
  }
}

/** Looks at the start of a stream without using it up: `bytes` still gives all of it. */
async function peek(source: Bytes) {
  const iterator = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  for (let next = await iterator.next(); !next.done; next = await iterator.next()) {
    head = Buffer.concat([head, next.value]);
    if (head.length >= HEAD_BYTES) break;
  }
  let bytesRead = head.length;
  async function* all(): Bytes {
    yield head;
    for await (const chunk of { [Symbol.asyncIterator]: () => iterator }) {
      bytesRead += chunk.length;
      yield chunk;
    }
  }
  return {
    bytes: all(),
    bytesRead: () => bytesRead,
    hex: head.toString('hex', 0, HEAD_BYTES),
    mediaType: (await fileTypeFromBuffer(head.subarray(0, HEAD_BYTES)))?.mime ?? '',
    // A pipe may never answer, so this is not awaited.
    close: () => void iterator.return?.().catch(() => {}),
  };
}

async function* gunzip(bytes: Bytes, maxBytes: () => number, onDamage: () => void): Bytes {
  // A file that is still being written ends early. What it holds so far is good, and its cut line is counted.
  const output = createGunzip({ chunkSize: 256 * 1024, finishFlush: constants.Z_SYNC_FLUSH });
  pipeline(bytes, output, () => {}); // Any error comes out of the loop below.
  let unpackedBytes = 0;
  try {
    for await (const chunk of output) {
      unpackedBytes += chunk.length;
      if (unpackedBytes > maxBytes())
        throw new SourceError(`it unpacks to over ${MAX_EXPANSION_RATIO} times its size. Unpack it first.`);
      yield chunk;
    }
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).code?.startsWith('Z_')) throw error;
    onDamage();
  }
}
