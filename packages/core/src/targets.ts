// Which TTFT target and which decode target a request is held to.

/** A target for the requests that meet all of its conditions. With no condition, it is for every request. */
export interface TargetRule {
  model?: string;
  tenant?: string;
  /** For prompts of more tokens than this. */
  promptTokensOver?: number;
  /** Seconds for TTFT, and tokens a second for decoding. */
  target: number;
}

export interface TargetSettings {
  /** Seconds. */
  ttftTarget?: number;
  ttftTargetByModel?: ReadonlyMap<string, number>;
  ttftTargetRules?: readonly TargetRule[];
  /** Tokens a second. */
  decodeTarget?: number;
  decodeTargetRules?: readonly TargetRule[];
}

export interface TargetSubject {
  model?: string;
  tenant?: string;
  promptTokens?: number;
}

/** The targets that were set, each as a list in which the first rule that matches a request applies. */
export interface TargetRules {
  ttft: TargetRule[];
  decode: TargetRule[];
}

export function targetRulesOf(settings: TargetSettings): TargetRules {
  const { ttftTarget, ttftTargetByModel = [], ttftTargetRules = [], decodeTarget, decodeTargetRules = [] } = settings;
  const forAll = (target: number | undefined): TargetRule[] => (target === undefined ? [] : [{ target }]);
  const byModel = [...ttftTargetByModel].map(([model, target]) => ({ model, target }));
  return {
    ttft: byPrecedence([...forAll(ttftTarget), ...byModel, ...ttftTargetRules]),
    decode: byPrecedence([...forAll(decodeTarget), ...decodeTargetRules]),
  };
}

/** Absent where no rule matches. A prompt of unknown length matches no rule that asks for a length. */
export function targetFor(rules: readonly TargetRule[], request: TargetSubject): number | undefined {
  return rules.find(
    ({ model, tenant, promptTokensOver }) =>
      (model === undefined || model === request.model) &&
      (tenant === undefined || tenant === request.tenant) &&
      (promptTokensOver === undefined || (request.promptTokens ?? 0) > promptTokensOver),
  )?.target;
}

/** The models or tenants that targets name, and that `isKnown` has never heard of. These are usually typos. */
export function unknownInTargets(
  { ttft, decode }: TargetRules,
  key: 'model' | 'tenant',
  isKnown: (name: string) => boolean,
): string[] {
  return [...new Set([...ttft, ...decode].flatMap((rule) => rule[key] ?? []))].filter((name) => !isKnown(name));
}

/**
 * A tenant's target is a promise to that tenant, so it comes first. Then comes the greatest prompt length, then the
 * model. A rule with several conditions thus beats each of its parts. Of two equal rules, the later one wins.
 */
function byPrecedence(rules: TargetRule[]): TargetRule[] {
  const has = (name: string | undefined): number => Number(name !== undefined);
  return rules
    .reverse()
    .sort(
      (a, b) =>
        has(b.tenant) - has(a.tenant) ||
        (b.promptTokensOver ?? -1) - (a.promptTokensOver ?? -1) ||
        has(b.model) - has(a.model),
    );
}
