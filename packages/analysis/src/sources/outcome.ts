import { groupBy, plural, sum } from '@tokenwait/core';
import { SourceError } from '@tokenwait/signals';

/** What a reader can say of its source, beside the requests that it found. */
export interface ReadOutcome {
  /** Says what was read. */
  scope: string;
  /** Each says what is known to be missing. */
  gaps: string[];
  remarks?: string[];
  /** Why there may be no request in it. */
  whyEmpty: string;
  /** Only of files. Queries overlap and bring whole traces, so there such counts would mean nothing. */
  skipped?: { lines: number; files: number };
}

/** What came of reading one source: a result, or an error. */
export interface Attempt<Result = ReadOutcome> {
  name: string;
  result?: Result;
  error?: SourceError;
}

// A fleet can have hundreds of sources, and the answer should stay on one screen.
const MAX_NAMES_IN_NOTE = 5;
const MAX_NOTES_OF_A_KIND = 8;

/** Throws if no source could be read. */
export function combinedOutcome(attempts: Attempt[]): ReadOutcome {
  const [only] = attempts.length === 1 ? attempts : [];
  if (only?.error) throw only.error;
  if (only?.result) return only.result;

  const failures = notesOf(attempts, ({ error }) => error?.message);
  const results = attempts.flatMap(({ result }) => result ?? []);
  if (results.length === 0) throw new SourceError(`no source could be read. ${failures.join(' ')}`);
  const skipped = results.flatMap((result) => result.skipped ?? []);
  const total = (what: 'lines' | 'files'): number => sum(skipped.map((each) => each[what]));
  return {
    scope: `Read ${failures.length > 0 ? `${results.length} of ` : ''}${plural(attempts.length, 'source')}.`,
    gaps: [...failures, ...notesOf(attempts, ({ result }) => result?.gaps)],
    remarks: notesOf(attempts, ({ result }) => result && [result.scope, ...(result.remarks ?? [])]),
    whyEmpty: ['no source has a request.', ...failures, ...notesOf(attempts, ({ result }) => result?.whyEmpty)].join(
      ' ',
    ),
    skipped: skipped.length > 0 ? { lines: total('lines'), files: total('files') } : undefined,
  };
}

/** Each distinct sentence once, after the names of the sources that it is true of. */
function notesOf(attempts: Attempt[], sentencesOf: (attempt: Attempt) => string | string[] | undefined): string[] {
  const said = attempts.flatMap((attempt) => [sentencesOf(attempt) ?? []].flat().map((text) => ({ ...attempt, text })));
  const notes = [...groupBy(said, ({ text }) => text)].map(([text, sources]) => {
    const names = sources.slice(0, MAX_NAMES_IN_NOTE).map(({ name }) => name);
    const more = sources.length - names.length;
    return `${names.join(', ')}${more > 0 ? ` and ${more} more` : ''}: ${text}`;
  });
  const more = notes.length - MAX_NOTES_OF_A_KIND;
  return more > 0 ? [...notes.slice(0, -more), `(Left out ${plural(more, 'more note')} of this kind.)`] : notes;
}
