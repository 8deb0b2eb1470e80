export { type ReportOptions, renderLivePage, renderReport } from './render.ts';
