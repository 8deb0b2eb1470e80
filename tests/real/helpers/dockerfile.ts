import { cp, mkdir, readdir, readFile, stat } from 'node:fs/promises';
import { basename, join, relative, resolve } from 'node:path';
import { run, scratchFolder } from './tool.ts';

export interface Image {
  /** The folder that stands for `/`. */
  root: string;
  workdir: string;
  env: Record<string, string>;
  user?: string;
  entrypoint: string[];
  cmd: string[];
}

/**
 * Runs a Dockerfile's steps in empty folders, with this machine's programs in place of the base images.
 * It knows only the forms that our Dockerfiles use, and fails on any other.
 */
export async function buildWithoutEngine(context: string): Promise<Image> {
  const folder = await scratchFolder();
  const ignored = await linesOf(join(context, '.dockerignore'));
  const isSent = (path: string): boolean =>
    !ignored.includes(relative(context, path)) && !ignored.includes(`**/${basename(path)}`);
  const stages = new Map<string, Image>();
  let image = emptyImage(folder);
  for (const line of await linesOf(join(context, 'Dockerfile'))) {
    const [instruction, ...words] = line.split(' ');
    const text = words.join(' ');
    if (instruction === 'FROM') {
      image = emptyImage(join(folder, `${stages.size}`));
      stages.set(words[2] ?? '', image);
    } else if (instruction === 'COPY') {
      const stage = words[0].startsWith('--from=') && stages.get(`${words.shift()}`.slice('--from='.length));
      const target = `${words.pop()}`;
      const sources = stage ? words.map((path) => join(stage.root, path)) : await matching(context, words);
      for (const source of sources) {
        const into = target.endsWith('/') && (await stat(source)).isFile() ? basename(source) : '';
        const options = { recursive: true, verbatimSymlinks: true, filter: stage ? undefined : isSent };
        await cp(source, join(image.root, resolve(image.workdir, target, into)), options);
      }
    } else if (instruction === 'RUN') await run('sh', ['-c', text], { cwd: await workdirOf(image), env: image.env });
    else if (instruction === 'WORKDIR') image.workdir = text;
    else if (instruction === 'ENV') Object.assign(image.env, Object.fromEntries(words.map((pair) => pair.split('='))));
    else if (instruction === 'USER') image.user = text;
    else if (instruction === 'ENTRYPOINT') image.entrypoint = JSON.parse(text);
    else if (instruction === 'CMD') image.cmd = JSON.parse(text);
    else if (instruction !== 'EXPOSE') throw new Error(`Unknown step: ${line}`);
  }
  return image;
}

/** What the container would run, with its absolute paths moved under the image's folder. */
export function commandOf({ root, entrypoint, cmd }: Image, args = cmd): [command: string, args: string[]] {
  const [command, ...rest] = [...entrypoint, ...args].map((word) => (word.startsWith('/') ? join(root, word) : word));
  return [command, rest];
}

const emptyImage = (root: string): Image => ({ root, workdir: '/', env: {}, entrypoint: [], cmd: [] });

async function workdirOf({ root, workdir }: Image): Promise<string> {
  await mkdir(join(root, workdir), { recursive: true });
  return join(root, workdir);
}

async function linesOf(path: string): Promise<string[]> {
  return (await readFile(path, 'utf8')).split('\n').filter((line) => line !== '' && !line.startsWith('#'));
}

async function matching(context: string, patterns: string[]): Promise<string[]> {
  const names = await readdir(context);
  return patterns
    .flatMap((pattern) => (pattern.startsWith('*') ? names.filter((name) => name.endsWith(pattern.slice(1))) : pattern))
    .map((name) => join(context, name));
}
