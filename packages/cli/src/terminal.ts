/** Names come from clients and servers. Without control characters they cannot move the cursor or forge a line. */
export function plain(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, '\uFFFD');
}

/** Past this much unread output, lines are dropped: a stuck log reader must not fill our memory. */
const MAX_UNREAD_BYTES = 1024 * 1024;

export function lineWriter(stream: NodeJS.WriteStream): (line: string) => void {
  let dropped = 0;
  stream.on('error', () => {}); // A closed pipe must not end the proxy.
  return (line) => {
    if (stream.writableLength > MAX_UNREAD_BYTES) return void dropped++;
    if (dropped > 0) stream.write(`(${dropped} lines were dropped while nothing read this output)\n`);
    dropped = 0;
    stream.write(`${plain(line)}\n`);
  };
}
