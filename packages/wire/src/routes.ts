import { unescape as decodePercents } from 'node:querystring';

export type Dialect = 'chat' | 'completions' | 'responses' | 'messages';

export interface Route {
  path: string;
  operation: string;
  /** Set on the routes whose replies we read. The others get a plain request span. */
  dialect?: Dialect;
}

const ROUTES: Route[] = [
  { path: '/v1/chat/completions', operation: 'chat', dialect: 'chat' },
  { path: '/v1/completions', operation: 'text_completion', dialect: 'completions' },
  { path: '/v1/responses', operation: 'chat', dialect: 'responses' },
  { path: '/v1/messages', operation: 'chat', dialect: 'messages' },
  // LiteLLM and llama.cpp also serve this, and Azure's clients put a deployment before it.
  { path: '/chat/completions', operation: 'chat', dialect: 'chat' },
  ...Object.entries({
    chat: ['/v1/chat/completions/batch', '/cohere/v2/chat'],
    embeddings: ['/v1/embeddings', '/v2/embed'],
    rerank: ['/rerank', '/v1/rerank', '/v2/rerank'],
    score: ['/score', '/v1/score', '/generative_scoring'],
    classify: ['/classify'],
    pooling: ['/pooling'],
    transcription: ['/v1/audio/transcriptions'],
    translation: ['/v1/audio/translations'],
    inference: ['/invocations', '/inference/v1/generate', '/v1/decisions', '/v1/systemone'],
  }).flatMap(([operation, paths]) => paths.map((path) => ({ path, operation }))),
];

/** Of SGLang and llama.cpp, in none of our dialects. They take no prefix: LiteLLM's `/key/generate` is no inference. */
const NATIVE_ROUTES = ['/generate', '/completion', '/completions'].map((path) => ({ path, operation: 'inference' }));

const BY_PATH = new Map<string, Route>([...ROUTES, ...NATIVE_ROUTES].map((route) => [route.path, route]));
const LONGEST_FIRST = [...ROUTES].sort((a, b) => b.path.length - a.path.length);

/**
 * The inference route of a request, if it is one. `target` may have a query, and a prefix, as with vLLM's --root-path
 * or KServe's `/openai`. Servers decode a path before they route it.
 */
export function inferenceRoute(method: string, target: string): Route | undefined {
  if (method !== 'POST') return undefined;
  const path = target.split('?', 1)[0] ?? '';
  const exact = BY_PATH.get(path);
  if (exact) return exact;
  const decoded = decodePercents(path);
  return LONGEST_FIRST.find((route) => decoded.endsWith(route.path));
}
