import { once } from 'node:events';
import { connect } from 'node:net';

/** Long enough for one lost SYN to be sent again. */
const CONNECT_TIMEOUT_MS = 3000;

const portOf = ({ port, protocol }: URL): number => Number(port || (protocol === 'https:' ? 443 : 80));

export function addressOf(url: string): string {
  return `${new URL(url).hostname}:${portOf(new URL(url))}`;
}

/** Says why nothing answers at the URL's port, if so. It sends no export, since OTLP asks senders for no empty ones. */
export async function whyUnreachable(url: string): Promise<string | undefined> {
  const socket = connect(portOf(new URL(url)), new URL(url).hostname.replace(/^\[|\]$/g, '')).on('error', () => {});
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    return undefined;
  } catch (error) {
    const { name, code } = error as NodeJS.ErrnoException;
    return `${addressOf(url)} does not answer (${name === 'AbortError' ? 'ETIMEDOUT' : code})`;
  } finally {
    socket.destroy();
  }
}
