/** The result of one attempt. The message stays the same while the situation does, so print only changes. */
export interface SourceStatus {
  ok: boolean;
  message: string;
}

/** A failure whose message is ours, and so safe to show. Other errors can quote a header, a URL or a page. */
export class SourceError extends Error {}

/** Such as `ECONNREFUSED`: the one part of a foreign error that is stable and quotes nothing. */
export function errorCode(error: unknown): string {
  const code = (error as { code?: unknown } | undefined)?.code;
  return typeof code === 'string' && /^[A-Z][A-Z0-9_]{0,63}$/.test(code) ? code : 'unknown error';
}

/** Ends the message of a failure where the port or the Unix socket is closed, as while a server restarts. */
export const NOTHING_LISTENS = 'nothing listens there';
