import type { EngineTiming, Prompt, RequestRecord, RequestStart } from './record.ts';
import type { GpuSample, SchedulerSample } from './samples.ts';

export type RequestEvent =
  | { type: 'prompt'; key: string; prompt: Prompt }
  /** A stream's response headers. */
  | { type: 'headers'; key: string; at: number }
  /** A read that held tokens. A request's first one is its first token. It may have lain unread for `lateBy`. */
  | { type: 'output'; key: string; at: number; lateBy?: number }
  /** We stopped reading a stream for a slow client, or started again. */
  | { type: 'paused'; key: string; paused: boolean }
  | { type: 'ended'; key: string; record: RequestRecord }
  /** vLLM's `llm_request` span, one for each sequence. `key` is its parent's, which may have been reported already. */
  | { type: 'engine_span'; key: string; at: number; timing: EngineTiming; replica?: string };

/** Every input of the tracker. They are plain JSON and carry their own times, so a run can be replayed. */
export type TrackerEvent =
  | RequestEvent
  | { type: 'sent'; key: string; at: number; request: RequestStart }
  | { type: 'scheduler'; replica: string; sample: SchedulerSample }
  | { type: 'gpu'; replica: string; sample: GpuSample }
  | { type: 'tick'; at: number };
