/** A source that cannot be read. The message is for the user, and holds no credential. */
export class SourceError extends Error {}
