import { createHash } from 'node:crypto';
import type { RequestRow } from '@tokenwait/core';
import { script, style } from '#bundle';
import type { PageData } from './page-data.ts';

export interface ReportOptions extends PageData {
  title: string;
  rows: readonly RequestRow[];
}

/** The page that the admin port serves. It reads `api/requests` and `api/now`, relative to its own address. */
export function renderLivePage({ traceUrl }: Pick<PageData, 'traceUrl'> = {}): string {
  return render({ traceUrl });
}

/** One file that needs no server and no network. With `before`, it opens on the diff of `before` against `rows`. */
export function renderReport(report: ReportOptions): string {
  return render(report);
}

const ICON = encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path fill="#e8590c" d="M0 1h7v4H0zM4 6h8v4H4zM10 11h6v4h-6z"/></svg>',
);

function render(data: PageData): string {
  const policy = [
    "default-src 'none'",
    `script-src ${hashOf(script)}`,
    `style-src ${hashOf(style)}`,
    'img-src data:',
    // The page starts its own script again as a Web Worker, which inherits this policy.
    'worker-src blob:',
    ...(data.rows ? [] : ["connect-src 'self'"]),
    "base-uri 'none'",
    "form-action 'none'",
  ];
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join('; ')}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>${data.title ? `${asText(data.title)} · ` : ''}tokenwait</title>
<link rel="icon" href="data:image/svg+xml,${ICON}">
<style>${style}</style>
</head>
<body>
<noscript>This page needs JavaScript. In a terminal, tokenwait explain gives the same answers.</noscript>
<script type="application/json" id="data">${JSON.stringify(data).replaceAll('<', '\\u003c')}</script>
<script id="code">${script}</script>
</body>
</html>
`;
}

function hashOf(text: string): string {
  return `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
}

function asText(text: string): string {
  return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}
