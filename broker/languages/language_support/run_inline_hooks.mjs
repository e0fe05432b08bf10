// Module hooks for run_inline.cjs: they serve one program that has no file.
let program;

export function initialize(data) {
  program = data;
}

export function resolve(specifier, context, next) {
  return specifier === program.url ? { url: program.url, shortCircuit: true } : next(specifier, context);
}

export function load(url, context, next) {
  return url === program.url ? { format: "module", source: program.source, shortCircuit: true } : next(url, context);
}
