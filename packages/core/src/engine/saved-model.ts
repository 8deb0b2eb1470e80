// What the proxy has learned of an engine, in the form in which a span carries it to `whatif`.

export interface SavedEngineModel {
  /** --max-num-seqs, once the sequence slots have been seen to run out. */
  slots?: number;
  /** Of a decode-only step, lately. */
  stepSeconds?: number;
  prefillTokenSeconds?: number;
}

/** A reader of any minute of spans then finds several, and it adds next to nothing to their size. */
export const SAVE_MODEL_EVERY_SECONDS = 5;

export function formatEngineModel(model: SavedEngineModel): string | undefined {
  const pairs = {
    slots: model.slots,
    step_seconds: model.stepSeconds?.toPrecision(3),
    prefill_token_seconds: model.prefillTokenSeconds?.toPrecision(3),
  };
  const known = Object.entries(pairs).filter(([, value]) => value !== undefined);
  return known.map((pair) => pair.join('=')).join(' ') || undefined;
}

/** The value of one name among `name=value` pairs. */
export function valueIn(pairs: string | undefined, name: string): string | undefined {
  return pairs
    ?.split(' ')
    .find((pair) => pair.startsWith(`${name}=`))
    ?.slice(name.length + 1);
}

export function parseEngineModel(text: string | undefined): SavedEngineModel {
  const positive = (name: string): number | undefined => {
    const value = Number(valueIn(text, name));
    return value > 0 && Number.isFinite(value) ? value : undefined;
  };
  return {
    slots: positive('slots'),
    stepSeconds: positive('step_seconds'),
    prefillTokenSeconds: positive('prefill_token_seconds'),
  };
}
