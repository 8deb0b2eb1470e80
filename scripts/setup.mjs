// Installs and builds, so that `npm test` and `npm run demo` work in a fresh clone.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  execSync('npm ci --include=dev', { stdio: 'inherit' });
}
execSync('npm run --silent build', { stdio: 'inherit' });
