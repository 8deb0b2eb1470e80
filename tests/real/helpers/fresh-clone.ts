import { cpSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { inRepository } from './paths.ts';
import { run } from './tool.ts';

/** Makes `folder` what a clone would be if the working tree were committed: nothing installed, and nothing built. */
export async function freshClone(folder: string): Promise<string> {
  const files = (await run('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'])).split('\0');
  for (const file of files.filter((each) => each && existsSync(inRepository(each)))) {
    cpSync(inRepository(file), join(folder, file));
  }
  const settings = ['user.name=test', 'user.email=test@example.com', 'commit.gpgsign=false'].flatMap((s) => ['-c', s]);
  for (const args of [['init'], ['add', '--all'], [...settings, 'commit', '--no-verify', '--message', 'A clone']]) {
    await run('git', args, { cwd: folder });
  }
  return folder;
}
