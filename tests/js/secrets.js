// The official JavaScript SDK's Secret. tests/e2e/network/test_stored_secrets.py runs this with a key of its own.

import assert from 'node:assert/strict'
import { webcrypto } from 'node:crypto'
import { register } from 'node:module'
import { test } from 'node:test'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1', 'the SDK must not reach beyond this machine')
}

globalThis.crypto ??= webcrypto // Node 18 lacks the global
register('./prefer-esm.js', import.meta.url)
const { Sandbox, Secret, SecretError, SecretNotFoundError } = await import('e2b')
const { deepEqual, equal, rejects } = assert

test('a secret is made, read, changed, listed and destroyed', async () => {
  const made = await Secret.create('Key', 'one', { metadata: { team: 'a' } })
  deepEqual([made.name, made.version, made.metadata], ['key', 1, { team: 'a' }])
  deepEqual(await Secret.getInfo(made.secretId), made)
  equal((await Secret.update('key', 'two')).version, 2)
  await rejects(Secret.create('key', 'again'), SecretError)
  await Secret.create('other', 'one')

  const pages = Secret.list({ limit: 1 })
  const names = []
  while (pages.hasNext) names.push(...(await pages.nextItems()).map((secret) => secret.name))
  deepEqual(names, ['other', 'key'])

  deepEqual(
    [await Secret.destroy('key'), await Secret.destroy('key'), await Secret.exists('key')],
    [true, false, false],
  )
  await rejects(Secret.getInfo('key'), SecretNotFoundError)
  await rejects(Secret.update('key', 'three'), SecretNotFoundError)
})

test('rules are given, replaced and shown', async () => {
  const setting = (value) => ({ 'api.test': [{ transform: { headers: { Authorization: value } } }] })
  const rules = setting(`Bearer ${Secret.fill('other')}`)
  const sandbox = await Sandbox.create({ network: { rules } })
  deepEqual((await sandbox.getInfo()).network.rules, rules)
  await sandbox.updateNetwork({ rules: setting('literal') })
  deepEqual((await sandbox.getInfo()).network.rules, setting('${hutch.hidden}'))
  await rejects(sandbox.updateNetwork({ rules: setting('two\nlines') }), /line break/)
  await sandbox.kill()
})
