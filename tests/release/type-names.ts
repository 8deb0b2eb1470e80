import { fileURLToPath } from 'node:url';
import ts from 'typescript';

const at = (path: string): string => fileURLToPath(new URL(`../../${path}`, import.meta.url));

// Types, because they also name the keys that a given run leaves out.
const [LIBRARY, PROXY] = [at('packages/otel/dist/index.d.ts'), at('packages/proxy/src/index.ts')];
const commandFile = (name: string): string => at(`packages/cli/src/${name}-command.ts`);
const { config } = ts.readConfigFile(at('tsconfig.json'), ts.sys.readFile);
const program = ts.createProgram(
  [LIBRARY, PROXY, ...['explain', 'diff', 'whatif', 'check'].map(commandFile)],
  ts.parseJsonConfigFileContent(config, ts.sys, at('')).options,
);
const checker = program.getTypeChecker();
const fileOf = (path: string) => program.getSourceFile(path) as ts.SourceFile;

/** Each export of the built library, with its members, and the keys of what they take and give. */
export function libraryNames(): string[] {
  const exported = exportsOf(LIBRARY);
  const types = [...exported.values()];
  // The SDK's shapes are not ours to promise, and attribute names are listed on their own.
  const isListedElsewhere = (type: ts.Type): boolean =>
    types.includes(type) || /^(SpanData|Exporter|SpanAttributes)$/.test((type.aliasSymbol ?? type.symbol)?.name ?? '');
  return [...exported].flatMap(([name, type]) => pathsOf(type, name, isListedElsewhere));
}

/** The keys of all that a command passes to `printJson`. */
export function jsonKeys(command: string): string[] {
  const printed = (node: ts.Node): ts.Node[] =>
    ts.isCallExpression(node) && node.expression.getText() === 'printJson'
      ? [...node.arguments]
      : node.getChildren().flatMap(printed);
  return printed(fileOf(commandFile(command))).flatMap((node) => pathsOf(checker.getTypeAtLocation(node), command));
}

export function statusKeys(): string[] {
  const status = exportsOf(PROXY).get('RunningProxy')?.getProperty('status') as ts.Symbol;
  return pathsOf(checker.getTypeOfSymbol(status).getCallSignatures()[0].getReturnType(), 'status');
}

function exportsOf(path: string): Map<string, ts.Type> {
  const symbols = checker.getExportsOfModule(checker.getSymbolAtLocation(fileOf(path)) as ts.Symbol);
  return new Map(
    symbols.map((symbol) => {
      const target = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
      const isType = target.flags & ts.SymbolFlags.Type;
      return [symbol.name, isType ? checker.getDeclaredTypeOfSymbol(target) : checker.getTypeOfSymbol(target)];
    }),
  );
}

function pathsOf(type: ts.Type, path: string, stopsAt = (_type: ts.Type): boolean => false): string[] {
  const below = (inner: ts.Type, step = ''): string[] => {
    const known = inner.getNonNullableType();
    return stopsAt(known) ? [path + step] : pathsOf(known, path + step, stopsAt);
  };
  if (type.isUnion()) return type.types.flatMap((each) => below(each));
  if (type.isStringLiteral()) return [path, `${path}=${type.value}`];
  if (!(type.flags & (ts.TypeFlags.Object | ts.TypeFlags.Intersection))) return [path];
  const element = checker.isArrayLikeType(type) && type.getNumberIndexType();
  if (element) return [path, ...below(element, '[]').filter((each) => each !== `${path}[]`)];
  if (type.symbol?.declarations?.some(isForeign) && !type.aliasSymbol) return [path];
  const indexed = type.getStringIndexType();
  const ofCalls = type
    .getCallSignatures()
    .flatMap((call) => [
      ...call.parameters.flatMap((each, index) => below(checker.getTypeOfSymbol(each), `(${index})`)),
      ...below(call.getReturnType(), '()'),
    ]);
  return [
    path,
    ...ofCalls.filter((each) => each.slice(path.length).includes('.')),
    ...(indexed ? below(indexed, '.*') : []),
    ...type
      .getProperties()
      .filter((each) => !each.name.startsWith('#') && !each.declarations?.some(isForeign))
      .flatMap((each) => below(checker.getTypeOfSymbol(each), `.${each.name}`)),
  ];
}

function isForeign(declaration: ts.Declaration): boolean {
  return !ts.isMappedTypeNode(declaration) && declaration.getSourceFile().fileName.includes('/node_modules/');
}
