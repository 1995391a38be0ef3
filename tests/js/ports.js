// Ports through the official JavaScript SDK, given only E2B_DOMAIN. tests/e2e/ports/test_wildcard.py runs this.

import assert from 'node:assert/strict'
import { webcrypto } from 'node:crypto'
import dns from 'node:dns'
import { register } from 'node:module'
import tls from 'node:tls'

// Stands in for DNS: every name leads to the test's server, and the certificate is still checked for that name.
const { connect } = tls
tls.connect = (options) => connect({ ...options, host: '127.0.0.1', port: Number(process.argv[2]) })
// Whatever goes around that must fail before it asks this machine's resolver.
dns.lookup = (name, _options, done) => process.nextTick(done, new Error(`a lookup of ${name}`))
await assert.rejects(fetch(`http://localhost:${process.argv[2]}`), ({ cause }) => cause.message.startsWith('a lookup'))

globalThis.crypto ??= webcrypto // Node 18 lacks the global
register('./prefer-esm.js', import.meta.url)
const { Sandbox } = await import('@e2b/code-interpreter')

const SERVE = `node -e "http.createServer((q, r) => r.end(q.headers.host)).listen(3000, () => console.log('up'))"`

async function serving(network) {
  const sandbox = await Sandbox.create({ network })
  let onStdout
  const listening = new Promise((resolve) => (onStdout = resolve))
  const command = await sandbox.commands.run(SERVE, { background: true, onStdout })
  await listening
  await command.disconnect()
  return sandbox
}

const open = await serving({ allowPublicTraffic: true, maskRequestHost: 'localhost:${PORT}' })
assert.equal((await open.runCode('6 * 7')).text, '42')
assert.equal(await (await fetch(`https://${open.getHost(3000)}`)).text(), 'localhost:3000')
assert.equal((await fetch(`https://${open.getHost(3001)}`)).status, 502)
assert.equal((await open.getInfo()).network.allowPublicTraffic, true)

const closed = await serving()
const headers = { 'E2B-Traffic-Access-Token': closed.trafficAccessToken }
assert.equal((await fetch(`https://${closed.getHost(3000)}`)).status, 403)
assert.equal(await (await fetch(`https://${closed.getHost(3000)}`, { headers })).text(), closed.getHost(3000))

await assert.rejects(Sandbox.create({ network: { maskRequestHost: 'a b' } }), /maskRequestHost/)
await Promise.all([open.kill(), closed.kill()])
console.log('passed')
