import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { type Browser, type BrowserContextOptions, chromium, type Locator, type Page } from 'playwright-core';
import { expect } from 'vitest';

export function launchChromium(): Promise<Browser> {
  const executablePath = (process.env.PATH ?? '')
    .split(delimiter)
    .map((folder) => join(folder, 'chromium'))
    .find(existsSync);
  if (!executablePath) throw new Error('chromium is not on PATH. Run tests/real/tools/install.sh.');
  const args = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'];
  return chromium.launch({ executablePath, args });
}

export interface Tab {
  page: Page;
  /** The panel beside the chart. */
  answer: Locator;
  chart: Locator;
  /** Uncaught errors, and what the console reported as errors, such as a breach of the page's policy. */
  errors: string[];
  /** Every address that it asked for. */
  asked: string[];
}

export async function openTab(browser: Browser, url: string, options: BrowserContextOptions = {}): Promise<Tab> {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, ...options });
  page.setDefaultTimeout(60_000);
  const [errors, asked]: [string[], string[]] = [[], []];
  page.on('pageerror', (error) => errors.push(error.message));
  page.on('console', (message) => void (message.type() === 'error' && errors.push(message.text())));
  // The page's Web Worker is started from a blob, which never leaves the browser.
  page.on('request', (request) => void (request.url().startsWith('blob:') || asked.push(request.url())));
  await page.goto(url);
  return { page, answer: page.getByRole('complementary'), chart: page.getByRole('application'), errors, asked };
}

/** Waits until the element has that text, and fails with the text that it has. */
export async function shows(element: Locator, text: string | RegExp): Promise<void> {
  await expect.poll(() => element.textContent(), { timeout: 30_000 }).toMatch(text);
}
