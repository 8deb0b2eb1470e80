import { formatCount } from '../numbers.ts';
import { ALL, defineCause } from './cause.ts';

export const frontend = defineCause({
  name: 'frontend',
  label: 'API server',
  wait: {
    meaning: "vLLM's API server: chat templates, tokenizing and media.",
    mark: { light: '#a87900', dark: '#ffd43b', path: 'M-1.7-5.2h3.4v3.5h3.5v3.4H1.7v3.5h-3.4V1.7h-3.5v-3.4h3.5z' },
    // Before a router for disaggregated prefill, that time holds the whole prefill leg.
    detect: ({ record }) =>
      record.leg === 'both' ? undefined : { rule: 'before_the_engine', takes: { apiServer: ALL } },
    evidence: ({ record: { prompt } }, part) =>
      `The API server took ${part} to ${prompt ? `pass on ${formatCount(prompt.bytes)} bytes of prompt` : 'pass it on'}.`,
    remedy:
      "Send smaller inputs, cutting them before they are sent, and check that vLLM's API server has CPU to spare.",
  },
});
