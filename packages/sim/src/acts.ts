import { createHash } from 'node:crypto';

/** The demo's acts, in order: `calm` gives the proxy its baseline. They are sized for the default limits and costs. */
export const FAULTS = [
  { name: 'calm', description: 'Ordinary chat traffic. Nothing is wrong.' },
  { name: 'full_slots', description: 'A batch job takes every sequence slot.' },
  { name: 'long_prompt', description: 'One long document holds up the short chats behind it.' },
  { name: 'changed_prefix', description: 'A timestamp at the top of a system prompt defeats the prefix cache.' },
  { name: 'new_schema', description: 'A JSON schema that the engine has not seen must be compiled first.' },
  { name: 'throttled', description: 'The GPU overheats, and the same work takes five times as long.' },
] as const;

export type Fault = (typeof FAULTS)[number]['name'];

export interface Call {
  atMs: number;
  tenant: 'chat' | 'batch' | 'docs' | 'web';
  system?: string;
  user: string;
  /** The one field of a JSON schema for its answer. */
  field?: string;
  outputTokens: number;
}

export interface Act {
  calls: Call[];
  slowdown?: number;
}

/** A whole number from `min` to `max`. */
type Random = (min: number, max: number) => number;

const WORDS = (
  'the a of to and in for with on by from about order invoice customer account refund payment policy report ' +
  'summary contract clause section table figure quarter revenue budget forecast team meeting agenda review ' +
  'ticket issue release change server network backup access user please explain compare list write find check'
).split(' ');

function text(random: Random, tokens: number): string {
  return Array.from({ length: tokens }, () => WORDS[random(0, WORDS.length - 1)]).join(' ');
}

/** One small chat, of the kind that goes on behind the acts. */
export function backgroundCall(random: Random): Call {
  return { atMs: random(100, 600), tenant: 'web', user: text(random, random(20, 320)), outputTokens: random(5, 20) };
}

function chats(random: Random, fromMs: number, untilMs: number): Call[] {
  const calls: Call[] = [];
  for (let atMs = fromMs; atMs < untilMs; atMs += random(150, 350)) {
    calls.push({ atMs, tenant: 'chat', user: text(random, random(60, 300)), outputTokens: random(15, 40) });
  }
  return calls;
}

const ACTS: Record<Fault, (random: Random) => Act> = {
  calm(random) {
    // Prompts that wait alone show what a prefill costs.
    const lone = [200, 2600, 700, 1800, 1200].map(
      (tokens, index): Call => ({ atMs: index * 400, tenant: 'docs', user: text(random, tokens), outputTokens: 8 }),
    );
    return { calls: [...lone, ...chats(random, 2000, 3600)] };
  },

  long_prompt(random) {
    const document: Call = { atMs: 600, tenant: 'docs', user: text(random, 16_000), outputTokens: 20 };
    return { calls: [document, ...chats(random, 0, 3200)] };
  },

  full_slots(random) {
    const batch = Array.from(
      { length: 24 },
      (_, index): Call => ({
        atMs: 300 + index * 15,
        tenant: 'batch',
        user: text(random, random(30, 80)),
        outputTokens: random(100, 120),
      }),
    );
    return { calls: [...batch, ...chats(random, 0, 2400)] };
  },

  changed_prefix(random) {
    const system = text(random, 8000);
    const ask = (atMs: number, stamp = ''): Call => ({
      atMs,
      tenant: 'docs',
      system: stamp + system,
      user: text(random, 40),
      outputTokens: 8,
    });
    // The first call fills the cache and the next two hit it. Then the stamps begin.
    const stamped = [1500, 2550, 3600].map((atMs, index) => ask(atMs, `The time is 12:00:0${index}. `));
    return { calls: [ask(0), ask(1000), ask(1250), ...stamped] };
  },

  new_schema(random) {
    // The second request with the schema finds it compiled.
    const field = `answer_${random(0, 1e9)}`;
    const ask = (atMs: number): Call => ({ atMs, tenant: 'docs', user: text(random, 80), field, outputTokens: 20 });
    return { calls: [ask(200), ask(2000), ...chats(random, 0, 2000)] };
  },

  throttled(random) {
    // Far enough apart that none waits for another. The short one shows the slower steps first.
    const short: Call = { atMs: 0, tenant: 'chat', user: text(random, 60), outputTokens: 12 };
    const calls = [900, 2100, 3300].map(
      (atMs): Call => ({ atMs, tenant: 'chat', user: text(random, random(1500, 1700)), outputTokens: 6 }),
    );
    return { calls: [short, ...calls], slowdown: 5 };
  },
};

export function planAct(fault: Fault, seed: number): Act {
  // The name is part of the seed, so that acts share no prompts.
  let state = createHash('sha256').update(`${fault} ${seed}`).digest().readUInt32BE();
  return ACTS[fault]((min, max) => {
    // A linear congruential generator, since `Math.random` takes no seed.
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return min + Math.floor((state / 2 ** 32) * (max - min + 1));
  });
}
