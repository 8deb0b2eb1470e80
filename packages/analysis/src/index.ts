export { SourceError } from '@tokenwait/signals';
export type { Coverage } from './coverage.ts';
export { type Reading, type ReadOptions, readSource, readSources, type Source } from './read-source.ts';
export { rowsInLine } from './sources/recorded-rows.ts';
