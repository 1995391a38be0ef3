// A module hook that picks the SDK's ES module build, as a bundler would. The SDK asks for Node 20, and its default,
// CommonJS build does not load on Debian 12's Node 18. This one does, so the tests need no Node from elsewhere.

const SDK_PACKAGES = ['e2b', '@e2b/code-interpreter']

export function resolve(specifier, context, nextResolve) {
  return nextResolve(SDK_PACKAGES.includes(specifier) ? `${specifier}/dist/index.mjs` : specifier, context)
}
