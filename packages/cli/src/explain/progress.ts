/** Quick work shows no progress. */
const PROGRESS_AFTER_MS = 1000;
/** A log gets a line this often, where a terminal has one line redrawn. */
const LOG_EVERY_MS = 10_000;

/** One line on standard error, for work that takes long. */
export function progressLine(): { show(text: () => string): void; clear(): void } {
  const { stderr } = process;
  let [dueAt, drawn] = [performance.now() + (stderr.isTTY ? PROGRESS_AFTER_MS : LOG_EVERY_MS), false];
  return {
    show(text) {
      if (performance.now() < dueAt) return;
      if (stderr.isTTY) drawn = true;
      else dueAt += LOG_EVERY_MS;
      stderr.write(drawn ? `\r\x1b[K${text()}` : `${text()}\n`);
    },
    clear: () => void (drawn && stderr.write('\r\x1b[K')),
  };
}
