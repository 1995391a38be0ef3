// Volumes, through the official JavaScript SDK. tests/e2e/volumes/test_volume_content.py runs this against its server.

import assert from 'node:assert/strict'
import { randomUUID, webcrypto } from 'node:crypto'
import { register } from 'node:module'
import { test } from 'node:test'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1', 'the SDK must not reach beyond this machine')
}

globalThis.crypto ??= webcrypto // Node 18 lacks the global
register('./prefer-esm.js', import.meta.url)
const { Sandbox, Volume, VolumeError, VolumeNotFoundError, VolumePathNotFoundError } = await import('e2b')
const { deepEqual, equal, ok, rejects } = assert

test('each method', async () => {
  const { volumeId, name, token } = await Volume.create(randomUUID())
  ok((await Volume.list()).some((info) => info.name === name))
  equal((await Volume.getInfo(volumeId)).token, token)
  await rejects(Volume.create(name), VolumeError)
  const volume = await Volume.connect(volumeId)

  equal((await volume.makeDir('/a/b', { force: true, mode: 0o750 })).mode, 0o750)
  equal((await volume.writeFile('/a/text', 'tëxt')).size, 5)
  await volume.writeFile('/a/blob', new Blob(['blob']))
  await volume.writeFile('/a/stream', new Blob(['stream']).stream())
  await rejects(volume.writeFile('/a/text', 'other', { force: false }), /force is false/)
  equal(await volume.readFile('/a/text'), 'tëxt')
  deepEqual([...(await volume.readFile('/a/blob', { format: 'bytes' }))], [...Buffer.from('blob')])
  equal(await (await volume.readFile('/a/blob', { format: 'blob' })).text(), 'blob')
  equal(await new Response(await volume.readFile('/a/stream', { format: 'stream' })).text(), 'stream')
  equal((await volume.updateMetadata('/a/text', { gid: 7 })).gid, 7)
  ok((await volume.getInfo('/a/text')).mtime > new Date(2020, 1))
  await volume.remove('/a/blob')
  equal(await volume.exists('/a/blob'), false)
  deepEqual(
    (await volume.list('/', { depth: 2 })).map((entry) => entry.path),
    ['/a', '/a/b', '/a/stream', '/a/text'],
  )
  for (const method of ['readFile', 'list', 'getInfo', 'remove']) {
    await rejects(volume[method]('/missing'), VolumePathNotFoundError)
  }

  const sandbox = await Sandbox.create({ volumeMounts: { '/data': volume, '/again': name } })
  equal((await sandbox.commands.run('cat /data/a/text /again/a/stream')).stdout, 'tëxtstream')
  deepEqual((await sandbox.getInfo()).volumeMounts, [
    { name, path: '/data' },
    { name, path: '/again' },
  ])
  await rejects(Volume.destroy(volumeId), /is mounted by the sandbox/)
  await sandbox.kill()
  deepEqual([await Volume.destroy(volumeId), await Volume.destroy(volumeId)], [true, false])
  await rejects(Volume.connect(volumeId), VolumeNotFoundError)
})
