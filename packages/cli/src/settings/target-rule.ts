import type { TargetRule } from '@tokenwait/core';
import type { Parse } from './values.ts';

/** Only a `+` before a keyword joins conditions, because the name of a model or a tenant can hold one. */
const AND = /\s*\+\s*(?=(?:model|tenant)\s*[:=]|prompt\s*[<>:=])/i;

/** Parses `[SELECTOR=]VALUE`, as in `2s`, `big-model=2s`, `tenant:batch=60s` or `tenant:chat+prompt>8k=3s`. */
export function targetRule(parseValue: Parse<number>): Parse<TargetRule> {
  return (text) => {
    const split = text.lastIndexOf('=');
    const selector = text.slice(0, Math.max(0, split)).trim();
    const rule = { target: parseValue(text.slice(split + 1).trim()) };
    for (const condition of selector ? selector.split(AND).map(conditionOf) : []) {
      if (Object.keys(condition).some((key) => key in rule))
        throw new Error('has the same kind of condition twice. Repeat the flag for each tenant, model or length.');
      Object.assign(rule, condition);
    }
    return rule;
  };
}

function conditionOf(text: string): Omit<TargetRule, 'target'> {
  if (/^prompt\s*[<>:=]/i.test(text)) {
    const [, orEqual, amount, thousands] = /^prompt\s*>(=?)\s*(\d{1,9}(?:\.\d+)?)\s*(k?)$/i.exec(text) ?? [];
    if (amount) return { promptTokensOver: Math.round(Number(amount) * (thousands ? 1000 : 1)) - (orEqual ? 1 : 0) };
    throw new Error('has no prompt length in tokens. Try "prompt>8000=3s". Shorter prompts keep their other target.');
  }
  // A bare name is a model's.
  const [, key = 'model', name = text] = /^(model|tenant)\s*[:=]\s*(.*)$/is.exec(text) ?? [];
  if (name === '') throw new Error(`names no ${key.toLowerCase()}.`);
  return { [key.toLowerCase()]: name };
}
