/** Names come from clients and servers. Without control characters they cannot move the cursor or forge a line. */
export function plain(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, '\uFFFD');
}

/** For commands that forward no real traffic. Writes to a terminal can block, so the proxy has `LineOutput`. */
export function lineWriter(stream: NodeJS.WriteStream): (line: string) => void {
  stream.on('error', () => {}); // A closed pipe must not end the command.
  return (line) => void stream.write(`${plain(line)}\n`);
}
