// `npm run build` makes these from browser/, with scripts/bundle-page.mjs.
export const script: string;
export const style: string;
