import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { Inbox } from '../kit/inbox.ts';

const ENTRY = fileURLToPath(new URL('../../dist/tokenwait.js', import.meta.url));
/** Node cannot make a pseudo-terminal. This joins one to its own pipes, and exits with 128 plus a fatal signal. */
const IN_A_PTY = `import os, pty, sys
code = os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:]))
sys.exit(code if code >= 0 else 128 - code)`;
export const [CTRL_S, CTRL_Q] = ['\x13', '\x11'];

/** Runs the built proxy in a real terminal, which shows both of its outputs. `limit` holds arguments for `ulimit`. */
export async function proxyInTerminal(args: string[], env: Record<string, string> = {}, limit = '-c 0') {
  const script = `ulimit ${limit} && echo $$ && exec "$@"`;
  const command = [process.execPath, ENTRY, 'proxy', '--port', '0', '--admin-port', '0', ...args];
  const terminal = spawn('python3', ['-c', IN_A_PTY, '/bin/sh', '-c', script, 'sh', ...command], {
    env: { PATH: process.env.PATH, HOME: process.env.HOME, ...env },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  await once(terminal, 'spawn');
  const screen = new Inbox<string>();
  createInterface({ input: terminal.stdout, crlfDelay: Number.POSITIVE_INFINITY }).on('line', screen.push);
  const pid = Number(await screen.next());
  const isRunning = (): boolean => {
    try {
      return process.kill(pid, 0);
    } catch {
      return false;
    }
  };
  onTestFinished(() => {
    if (isRunning()) process.kill(pid, 'SIGKILL');
  });
  const [url = '', adminUrl = ''] =
    (await screen.find((line) => line.startsWith('Listening on'))).match(/http:[^\s,]+/g) ?? [];
  return {
    url,
    adminUrl,
    pid,
    screen,
    exitCode: once(terminal, 'close').then(([code]) => code),
    press: (key: string) => void terminal.stdin.write(key),
    /** As when its window is closed, or its ssh connection is lost. */
    hangUp: () => void terminal.kill('SIGKILL'),
  };
}
