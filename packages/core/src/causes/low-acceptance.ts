import { ALL, defineCause } from './cause.ts';

export const lowAcceptance = defineCause({
  name: 'low_acceptance',
  label: 'low acceptance',
  decode: {
    meaning: 'Under speculative decoding, so few drafts were accepted that it took more steps than it should have.',
    detect: ({ acceptance }) =>
      acceptance && {
        rule: acceptance.usual ? 'fewer_than_usual' : 'most_drafts_rejected',
        takes: { extraSteps: ALL },
      },
    evidence({ acceptance }, part) {
      const against = acceptance?.usual ? 'is usual on this engine' : 'would make its drafts worthwhile';
      return `: each step gave about ${acceptance?.length.toFixed(1)} tokens where ${acceptance?.expected.toFixed(1)} ${against}, and the extra steps took ${part}.`;
    },
    remedy:
      'Find what is new in this traffic: another language or kind of text, or a higher temperature. Use a drafter that fits it, or lower num_speculative_tokens in --speculative-config.',
  },
});
