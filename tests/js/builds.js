// Template builds through the official JavaScript SDK. tests/e2e/clients/test_javascript.py runs this in an empty folder.

import assert from 'node:assert/strict'
import { webcrypto } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { register } from 'node:module'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1', 'the SDK must not reach beyond this machine')
}

globalThis.crypto ??= webcrypto // Node 18 lacks the global
register('./prefer-esm.js', import.meta.url)
const { BuildError, Sandbox, Template, waitForFile } = await import('e2b')
const { deepEqual, equal, ok, rejects } = assert

test('building, tagging and using a template', async () => {
  mkdirSync('app')
  writeFileSync('app/greeting', 'hello')
  const recipe = Template({ fileContextPath: process.cwd() })
    .fromBaseImage()
    .setWorkdir('/srv/app')
    .setEnvs({ REGION: 'north' })
    .copy('app', '.')
    .runCmd('echo built in $REGION')
    .setStartCmd('cp greeting /tmp/new; mv /tmp/new /tmp/up', waitForFile('/tmp/up'))
  const log = []
  const { buildId } = await Template.build(recipe, 'mine:v1', {
    memoryMB: 512,
    onBuildLogs: (entry) => log.push(entry.message),
  })
  ok(log.includes('built in north'))

  deepEqual(await Template.assignTags('mine:v1', ['default', 'old']), { buildId, tags: ['default', 'old'] })
  await Template.removeTags('mine', 'old')
  deepEqual((await Template.getTags('mine')).map(({ tag }) => tag).sort(), ['default', 'v1'])
  deepEqual([await Template.exists('mine'), await Template.exists('other')], [true, false])
  const sandbox = await Sandbox.create('mine')
  equal((await sandbox.commands.run('echo $(cat /tmp/up) $REGION $PWD')).stdout, 'hello north /srv/app\n')
})

test('failures', async () => {
  const failing = Template().fromTemplate('base').runCmd('exit 3')
  await rejects(
    Template.build(failing, 'failing'),
    (error) => error instanceof BuildError && /status 3/.test(error.message),
  )
  await rejects(Template.build(failing, 'base'), /one of the server's templates/)
  await rejects(Template.assignTags('absent:v1', 'new'), /was not found/)

  const build = await Template.buildInBackground(failing, 'failing')
  let status
  while ((status = await Template.getBuildStatus(build)).status === 'building') await sleep(20)
  deepEqual([status.status, status.reason.step], ['error', '1'])
})
