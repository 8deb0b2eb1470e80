import { textOf } from './decode.ts';
import { type DocumentListener, DocumentScanner, parsed } from './document-scanner.ts';

/** A longer line is scanned in parts, so that it is never in memory whole. */
const LONGEST_LINE = 4 * 1024 * 1024;
/** After a crash, a writer starts a new line in the middle of its last document. */
const NEW_DOCUMENT = /^\uFEFF?\{\s*"(resourceSpans|batches|result|data)"/;

/** Reads JSON objects from a stream: one a line, indented, run together or in a list. False if it is damaged gzip. */
export async function readDocuments(bytes: AsyncIterable<Uint8Array>, listener: DocumentListener): Promise<boolean> {
  const scanner = new DocumentScanner(listener);
  let [line, whole, intact] = ['', true, true];
  const endLine = (): void => {
    if (whole && !scanner.idle && NEW_DOCUMENT.test(line)) scanner.abandon();
    const document = whole && scanner.idle && line.startsWith('{') && parsed(line);
    if (document) listener.onDocument(document);
    else scanner.scan(line);
    scanner.endLine();
    [line, whole] = ['', true];
  };
  for await (const text of textOf(bytes, () => (intact = false))) {
    let from = 0;
    for (let end = text.indexOf('\n'); end >= 0; end = text.indexOf('\n', from)) {
      line += text.slice(from, end);
      from = end + 1;
      endLine();
    }
    line += text.slice(from);
    if (!whole || line.length > LONGEST_LINE) {
      scanner.scan(line);
      [line, whole] = ['', false];
    }
  }
  endLine();
  scanner.abandon();
  return intact;
}
