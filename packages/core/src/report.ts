import type { Phase } from './phases.ts';
import type { RequestRecord } from './record.ts';
import type { State } from './state.ts';
import type { DecodeVerdict } from './verdict/decode-verdict.ts';
import type { WaitVerdict } from './verdict/wait-verdict.ts';

/** All that we say about one request. */
export interface Report {
  record: RequestRecord;
  /** Absent where TTFT is unknown. */
  slow?: boolean;
  state: State;
  phases: (Phase & { state: State })[];
  verdict?: WaitVerdict;
  decode?: DecodeVerdict;
  /** The slow requests whose blocker it is, and what it cost them. */
  blocked?: { requests: number; seconds: number };
}
