import { EXPLAIN_SETTINGS } from './explain-settings.ts';
import type { Table } from './table.ts';

/** Besides those of `proxy`. */
export const CHECK_SETTINGS = {
  apiKey: {
    takes: 'KEY',
    // A parser's error would show it.
    parse: (text: string) => text,
    variables: { VLLM_API_KEY: undefined },
    doc: "vLLM's `--api-key`, for the test request. Set it as an environment variable.",
  },
  json: EXPLAIN_SETTINGS.json,
} satisfies Table;
