// Each method of the official JavaScript SDK. tests/e2e/clients/test_javascript.py runs this against its server.

import assert from 'node:assert/strict'
import { randomUUID, webcrypto } from 'node:crypto'
import { register } from 'node:module'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1', 'the SDK must not reach beyond this machine')
}

globalThis.crypto ??= webcrypto // Node 18 lacks the global
register('./prefer-esm.js', import.meta.url)
const e2b = await import('e2b')
const { Sandbox } = await import('@e2b/code-interpreter')
const { deepEqual, equal, match, ok, rejects } = assert

const PATIENCE_MS = 1000 * (process.env.HUTCH_TEST_PATIENCE_SECONDS ?? 60)
// When runCode is refused, the SDK leaves its timer running, and Node would wait for that.
const NO_TIMER = { requestTimeoutMs: 0 }
const HAS_ROOT = process.getuid() === 0 // the server then runs in the full mode
const encode = (text) => new TextEncoder().encode(text)
const ids = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId)

async function until(condition) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await condition()); await sleep(20)) {
    ok(Date.now() < deadline, `gave up waiting until ${condition}`)
  }
}

// The job gets a sandbox, and the metadata that marks it. Whatever carries that mark is killed afterwards.
function testInSandbox(name, job) {
  test(name, async () => {
    const metadata = { test: randomUUID() }
    try {
      await job(await Sandbox.create({ metadata, envs: { REGION: 'north' } }), metadata)
    } finally {
      for (const id of ids(await Sandbox.list({ query: { metadata } }).nextItems())) await Sandbox.kill(id)
    }
  })
}

testInSandbox('text that is cut inside an emoji', async (sandbox) => {
  const cut = 'a😀'.slice(0, 2)
  equal((await sandbox.runCode(`ord('${cut}'[1])`)).text, String(0xfffd))
  equal((await sandbox.commands.run(`printf %s ${cut}`)).stdout, 'a\ufffd')
})

testInSandbox('cells and contexts', async (sandbox) => {
  const seen = []
  const note = (kind) => () => seen.push(kind)
  const handlers = { onStdout: note('out'), onStderr: note('err'), onResult: note('result'), onError: note('error') }
  const code = "import os, sys; print(os.environ['REGION']); sys.stderr.write('e'); os.environ['ONCE']"
  const run = await sandbox.runCode(code, { envs: { ONCE: 'yes' }, ...handlers })
  deepEqual([run.logs.stdout.join(''), run.logs.stderr.join(''), run.error], ['north\n', 'e', undefined])
  match(run.text, /yes/)
  equal((await sandbox.runCode('1 / 0', handlers)).error.name, 'ZeroDivisionError')
  deepEqual(new Set(seen), new Set(['out', 'err', 'result', 'error']))
  equal((await sandbox.runCode('echo $REGION', { language: 'bash' })).logs.stdout.join(''), 'north\n')
  await rejects(sandbox.runCode('1', { language: 'java', ...NO_TIMER }), e2b.SandboxError)

  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  match((await sandbox.runCode('import os; mine = 1; os.getcwd()', { context })).text, /\/tmp/)
  ok((await sandbox.listCodeContexts()).some(({ id }) => id === context.id))
  await sandbox.restartCodeContext(context)
  equal((await sandbox.runCode('mine', { context })).error.name, 'NameError')
  await sandbox.removeCodeContext(context)
  await rejects(sandbox.runCode('1', { context, ...NO_TIMER }), e2b.NotFoundError)
  await rejects(sandbox.runCode('import time; time.sleep(600)', { timeoutMs: 200 }), e2b.TimeoutError)
})

testInSandbox('cells in JavaScript and TypeScript', async (sandbox) => {
  const typed = "import { sep } from 'node:path'; const parts: string[] = [process.env.REGION, sep]; parts"
  deepEqual((await sandbox.runCode(typed, { language: 'ts' })).results[0].json, ['north', '/'])
  const run = await sandbox.runCode('const n = await 1; console.log(typeof parts); null.x', { language: 'js' })
  deepEqual([run.logs.stdout, run.error.name], [['undefined\n'], 'TypeError'])
  await rejects(sandbox.runCode('while (true);', { language: 'javascript', timeoutMs: 200 }), e2b.TimeoutError)
  equal((await sandbox.runCode('n', { language: 'javascript' })).text, '1')
})

testInSandbox('files', async ({ files, commands }) => {
  const name = 'a "b" 語.txt'
  equal((await files.write(name, 'text', { metadata: { kind: 'note' } })).path, `/home/user/${name}`)
  equal(await files.read(name), 'text')
  deepEqual(await files.read(name, { format: 'bytes' }), encode('text'))
  equal(await (await files.read(name, { format: 'blob' })).text(), 'text')
  equal(await new Response(await files.read(name, { format: 'stream' })).text(), 'text')
  for (const options of [{}, { gzip: true }, { useOctetStream: true }]) {
    const text = randomUUID()
    await files.write('streamed', new Blob([text]).stream(), options)
    equal(await files.read('streamed'), text)
  }

  deepEqual([await files.makeDir('d'), await files.makeDir('d')], [true, false])
  await files.writeFiles([
    { path: 'd/empty', data: '' },
    { path: `d/e/${name}`, data: encode('bytes').buffer },
  ])
  equal(await files.read('d/empty'), '')
  deepEqual((await files.rename(name, 'd/moved')).metadata, { kind: 'note' })
  deepEqual((await files.list('d', { depth: 2 })).map((entry) => entry.name).sort(), [name, 'e', 'empty', 'moved'])
  const info = await files.getInfo('d/moved')
  deepEqual([info.type, info.size, info.owner, info.mode], [e2b.FileType.FILE, 4, 'user', 0o644])
  ok(info.modifiedTime instanceof Date)

  await rejects(files.read('d'), e2b.InvalidArgumentError)
  await rejects(files.list('d', { user: 'stranger' }), e2b.AuthenticationError)
  if (HAS_ROOT) {
    await files.write('own', 'text', { user: 'root' })
    equal((await files.getInfo('/root/own', { user: 'root' })).owner, 'root')
    equal((await commands.run('cat own; whoami', { user: 'root' })).stdout, 'textroot\n')
  }
  await files.remove('d')
  equal(await files.exists('d'), false)
  for (const method of ['read', 'getInfo', 'list']) await rejects(files[method]('d'), e2b.FileNotFoundError)
  await rejects(files.rename('d', 'e'), e2b.FileNotFoundError)
  await rejects(files.watchDir('d', assert.fail), e2b.FileNotFoundError)
})

testInSandbox('watches and signed URLs', async (sandbox) => {
  const events = []
  await sandbox.files.makeDir('d/e')
  const watch = await sandbox.files.watchDir('d', (event) => events.push(event), { recursive: true })

  const body = new FormData()
  body.append('file', new Blob(['sent']), 'f')
  equal((await fetch(await sandbox.uploadUrl('d/e/f'), { method: 'POST', body })).status, 200)
  equal(await (await fetch(await sandbox.downloadUrl('d/e/f', { useSignatureExpiration: 600 }))).text(), 'sent')
  equal((await fetch(await sandbox.downloadUrl('d/e/f', { useSignatureExpiration: -600 }))).status, 401)

  await until(() => events.some(({ name, type }) => name === 'e/f' && type === e2b.FilesystemEventType.WRITE))
  await watch.stop()
})

testInSandbox('commands', async ({ commands }) => {
  const result = await commands.run('echo $REGION $A $PWD; echo e >&2', { cwd: '/tmp', envs: { A: '語' } })
  deepEqual([result.stdout, result.stderr, result.exitCode], ['north 語 /tmp\n', 'e\n', 0])
  await rejects(commands.run('exit 3'), (error) => error instanceof e2b.CommandExitError && error.exitCode === 3)
  await rejects(commands.run('sleep 600', { timeoutMs: 200 }), e2b.TimeoutError)
  await rejects(commands.run('true', { cwd: '/missing' }), e2b.InvalidArgumentError)

  const first = await commands.run('cat', { background: true, stdin: true })
  await first.disconnect()
  ok((await commands.list()).some(({ pid, args }) => pid === first.pid && args.includes('cat')))
  const again = await commands.connect(first.pid)
  await commands.sendStdin(first.pid, 'one ')
  await again.sendStdin(encode('two'))
  await again.closeStdin()
  equal((await again.wait()).stdout, 'one two')

  const sleeper = await commands.run('sleep 600', { background: true })
  equal(await sleeper.kill(), true)
  await rejects(sleeper.wait(), e2b.CommandExitError)
  equal(await commands.kill(sleeper.pid), false)
  await rejects(commands.connect(999_999), e2b.NotFoundError)
  await rejects(commands.closeStdin(999_999), e2b.NotFoundError)
})

testInSandbox('terminals', async ({ pty }) => {
  let screen = ''
  const onData = (data) => void (screen += Buffer.from(data))
  const terminal = await pty.create({ cols: 80, rows: 24, onData })
  await pty.sendInput(terminal.pid, encode('stty size\n'))
  await until(() => screen.includes('24 80'))
  await terminal.disconnect()

  const again = await pty.connect(terminal.pid, { onData })
  await pty.resize(terminal.pid, { cols: 100, rows: 30 })
  await pty.sendInput(terminal.pid, encode('stty size\n'))
  await until(() => screen.includes('30 100'))
  equal(await pty.kill(terminal.pid), true)
  await rejects(again.wait(), e2b.CommandExitError)
  equal(await pty.kill(terminal.pid), false)
})

testInSandbox('git', async ({ git, files }) => {
  await git.configureUser('Test', 'test@example.invalid')
  await git.init('/tmp/origin', { bare: true, initialBranch: 'main' })
  await git.init('repo', { initialBranch: 'main' })
  await git.setConfig('pull.ff', 'only')
  equal(await git.getConfig('pull.ff'), 'only')
  await files.write('repo/a', 'one')
  await git.add('repo')
  equal((await git.status('repo')).stagedCount, 1)
  await git.commit('repo', 'first')
  await git.remoteAdd('repo', 'origin', '/tmp/origin')
  equal(await git.remoteGet('repo', 'origin'), '/tmp/origin')
  await rejects(git.pull('repo'), e2b.GitUpstreamError)
  await git.push('repo', { remote: 'origin', branch: 'main' })
  await git.clone('/tmp/origin', { path: 'copy' })
  equal((await git.pull('copy')).exitCode, 0)

  await git.createBranch('copy', 'side')
  equal((await git.branches('copy')).currentBranch, 'side')
  await git.checkoutBranch('copy', 'main')
  await git.deleteBranch('copy', 'side')
  deepEqual((await git.branches('copy')).branches, ['main'])
  for (const undo of [() => git.restore('copy', { paths: ['a'] }), () => git.reset('copy', { mode: 'hard' })]) {
    await files.write('copy/a', 'two')
    await undo()
    equal(await files.read('copy/a'), 'one')
  }
  await git.dangerouslyAuthenticate({ username: 'me', password: 'secret', host: 'git.invalid' })
  equal(await files.read('.git-credentials'), 'https://me:secret@git.invalid\n')
})

testInSandbox('info, lists, timeouts, metrics and the network', async (sandbox, metadata) => {
  const awkward = { ...metadata, 'a b&c=d': '50% + é' }
  const other = await Sandbox.create('base', { metadata: awkward, timeoutMs: 100_000 })
  const info = await other.getInfo()
  deepEqual([info.state, info.templateId, info.metadata], ['running', 'base', awkward])
  equal(Math.round((info.endAt - info.startedAt) / 1000), 100)
  await other.setTimeout(900_000)
  ok((await Sandbox.getFullInfo(other.sandboxId)).endAt > info.endAt)

  for (const query of [
    { metadata: awkward },
    { metadata, template: 'base' },
    { metadata, startedAfter: info.startedAt },
  ]) {
    deepEqual(ids(await Sandbox.list({ query }).nextItems()), [other.sandboxId])
  }
  const pages = Sandbox.list({ query: { metadata }, limit: 1, order: 'asc' })
  deepEqual(ids([...(await pages.nextItems()), ...(await pages.nextItems())]), ids([sandbox, other]))
  equal(pages.hasNext, false)

  const [sample] = await sandbox.getMetrics({ start: new Date(0) })
  ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal && sample.diskUsed < sample.diskTotal)
  deepEqual(await sandbox.getMetrics({ end: new Date(1000) }), [])
  await sandbox.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC] })
  deepEqual((await sandbox.getInfo()).network.denyOut, [e2b.ALL_TRAFFIC])
})

testInSandbox('pause, snapshots and forks', async (sandbox, metadata) => {
  await sandbox.runCode('kept = 7')
  deepEqual([await sandbox.pause(), await sandbox.betaPause(), await sandbox.isRunning()], [true, false, false])
  equal((await Sandbox.list({ query: { metadata, state: ['paused'] } }).nextItems()).length, 1)
  await rejects(sandbox.fork(), /paused/)
  await sandbox.connect()

  const snapshot = await sandbox.createSnapshot({ name: `team/${metadata.test}` })
  deepEqual(await sandbox.listSnapshots().nextItems(), [snapshot])
  const lifecycle = { onTimeout: 'pause', autoResume: true }
  const restored = await Sandbox.create(snapshot.snapshotId, { metadata, lifecycle })
  deepEqual((await restored.getInfo()).lifecycle, lifecycle)
  await restored.pause()
  for (const copy of [restored, ...(await sandbox.fork({ count: 2 }))]) {
    equal((await copy.runCode('kept += 1; kept')).text, '8')
  }
  for (const existed of [true, false]) equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), existed)

  await Sandbox.pause(sandbox.sandboxId, { keepMemory: false })
  equal((await (await Sandbox.connect(sandbox.sandboxId)).runCode('kept')).error.name, 'NameError')
})

testInSandbox('a sandbox that has ended, and a wrong key', async (sandbox) => {
  const sleeper = await sandbox.commands.run('sleep 600', { background: true })
  await sandbox.kill()
  await rejects(sleeper.wait(), e2b.TimeoutError)
  deepEqual([await Sandbox.kill(sandbox.sandboxId), await sandbox.isRunning()], [false, false])
  for (const method of ['getInfo', 'connect', 'pause', 'getMetrics', 'createSnapshot', 'fork']) {
    await rejects(sandbox[method](), e2b.SandboxNotFoundError, method)
  }
  await rejects(sandbox.setTimeout(1000), e2b.SandboxNotFoundError)
  await rejects(sandbox.commands.run('true'), e2b.SandboxNotFoundError)
  await rejects(sandbox.runCode('1', NO_TIMER), e2b.TimeoutError)
  await rejects(sandbox.files.read('a'), e2b.TimeoutError)
  await rejects(Sandbox.create({ apiKey: 'e2b_00' }), e2b.AuthenticationError)
  await rejects(Sandbox.create('no-such-template'), /no-such-template/)
})

testInSandbox('templates, and what is not offered', async (sandbox) => {
  const { Template } = e2b
  deepEqual([await Template.exists('base'), await Template.aliasExists('other')], [true, false])
  for (const host of [sandbox.getHost(8000), new URL(sandbox.getMcpUrl()).hostname]) {
    ok(host.endsWith(`.${process.env.E2B_DOMAIN}`))
  }
  await rejects(sandbox.getMcpToken(), HAS_ROOT ? e2b.FileNotFoundError : e2b.AuthenticationError)

  for (const call of [() => Sandbox.create({ mcp: { duckduckgo: {} } })]) {
    await rejects(call, /Hutch does not offer/, String(call))
  }
})
