import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { create, isNewest, sdk, until } from './setup.mjs'

const { Sandbox } = sdk
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const idsOf = (items) => items.map((item) => item.sandboxId)

test('a sandbox is made, described, joined and killed', async () => {
  const sandbox = await create({ metadata: { owner: 'Zoë' } })
  const info = await sandbox.getInfo()
  assert.deepEqual([info.sandboxId, info.state, info.metadata], [sandbox.sandboxId, 'running', { owner: 'Zoë' }])
  assert.deepEqual([info.cpuCount, info.memoryMB], [2, 2048])
  assert.equal(Math.round((info.endAt - info.startedAt) / 10_000), 30)

  await sandbox.runCode('shared = 7')
  assert.equal((await (await Sandbox.connect(sandbox.sandboxId)).runCode('shared')).text, '7')

  assert.equal(await sandbox.isRunning(), true)
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false)
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), sdk.NotFoundError)
  await assert.rejects(sandbox.getInfo(), sdk.NotFoundError)
  await assert.rejects(sandbox.files.read('x'), /not found|not running/)
})

test('the timeout can be lengthened and shortened, but connect only lengthens it', async () => {
  const sandbox = await create({ timeoutMs: 100_000 })
  await sandbox.setTimeout(7_200_000)
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 60_000 })
  assert.ok((await secondsLeft(sandbox)) > 7000)
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 9_000_000 })
  assert.ok((await secondsLeft(sandbox)) > 8000)
  await sandbox.setTimeout(1)
  await until(async () => !(await sandbox.isRunning()))
})

test('the list is filtered and paged, newest first', async () => {
  const metadata = { 'batch id': `${randomUUID()} a&b=c+%20é` }
  const [first, second, third] = [await create({ metadata }), await create({ metadata }), await create({ metadata })]
  await create({ metadata: { 'batch id': 'other' } })
  await second.pause()

  const pages = Sandbox.list({ query: { metadata }, limit: 2 })
  assert.deepEqual(idsOf(await pages.nextItems()), idsOf([third, second]))
  assert.equal(pages.hasNext, true)
  assert.deepEqual(idsOf(await pages.nextItems()), idsOf([first]))
  assert.equal(pages.hasNext, false)

  const inState = async (...state) => idsOf(await Sandbox.list({ query: { metadata, state } }).nextItems())
  assert.deepEqual(await inState('paused'), idsOf([second]))
  assert.deepEqual(await inState('running'), idsOf([third, first]))
  assert.equal((await inState('running', 'paused')).length, 3)
})

test('a paused sandbox keeps its variables, files and processes', async () => {
  const sandbox = await create()
  await sandbox.runCode('kept = 41; open("note", "w").write("here")')
  const { pid } = await sandbox.commands.run('sleep 300', { background: true }).then((c) => c.disconnect().then(() => c))
  assert.equal(await sandbox.pause(), true)
  assert.equal(await sandbox.pause(), false)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal((await sandbox.getInfo()).state, 'paused')

  const resumed = await Sandbox.connect(sandbox.sandboxId)
  assert.equal((await resumed.runCode('kept + 1')).text, '42')
  assert.equal(await resumed.files.read('note'), 'here')
  assert.deepEqual((await resumed.commands.list()).map((process) => process.pid), [pid])
})

test('a sandbox can pause at its timeout instead of ending', async () => {
  const sandbox = await create({ timeoutMs: 1000, lifecycle: { onTimeout: 'pause' } })
  await until(async () => (await sandbox.getInfo()).state === 'paused')
  await Sandbox.connect(sandbox.sandboxId)
  assert.equal((await sandbox.commands.run('echo awake')).stdout, 'awake\n')
})

test('work resumes a paused sandbox that asked for it', async () => {
  const sandbox = await create({ lifecycle: { onTimeout: 'pause', autoResume: true } })
  await sandbox.runCode('kept = 41')
  await sandbox.pause()
  assert.equal((await sandbox.getInfo()).lifecycle.autoResume, true)
  assert.equal((await sandbox.runCode('kept + 1')).text, '42')
  assert.equal((await sandbox.getInfo()).state, 'running')
})

test('snapshots and forks hold files and variables', async () => {
  const sandbox = await create()
  await sandbox.runCode('kept = 41; open("note", "w").write("here")')
  const { snapshotId } = await sandbox.createSnapshot()
  assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((each) => each.snapshotId), [snapshotId])
  const copies = [await create(snapshotId), ...(isNewest ? await sandbox.fork({ count: 2 }) : [])]
  for (const copy of copies) {
    assert.equal((await copy.runCode('kept += 1; kept')).text, '42')
    assert.equal(await copy.files.read('note'), 'here')
    await copy.kill()
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), false)
})

test('metrics follow what the sandbox uses', async () => {
  const sandbox = await create()
  await sandbox.commands.run('head -c 20M /dev/zero > ballast')
  const [sample] = await sandbox.getMetrics()
  assert.ok(sample.diskUsed >= 20 << 20 && sample.diskUsed < sample.diskTotal)
  assert.ok(sample.memUsed > 0 && sample.cpuUsedPct >= 0)
  assert.equal(sample.memTotal, 2 ** 31)
  assert.equal((await sandbox.getMetrics({ start: new Date(Date.now() + 2000) })).length, 1)
  assert.deepEqual(await sandbox.getMetrics({ start: new Date(1000), end: new Date(2000) }), [])
})

test('asking for the internet does not give it', async () => {
  for (const allowInternetAccess of [true, false]) {
    const sandbox = await create({ allowInternetAccess })
    assert.equal((await sandbox.getInfo()).allowInternetAccess, false)
    assert.equal((await sandbox.commands.run('env | grep -ci proxy; true')).stdout, '0\n')
  }
})

test('what is not offered is refused in words that reach the caller', async () => {
  await assert.rejects(create('my-own-template'), /no custom templates/)
  await assert.rejects(create({ apiKey: 'e2b_' + '0'.repeat(40) }), sdk.AuthenticationError)
  const sandbox = await create('base')
  await assert.rejects(sandbox.commands.run('id', { user: 'root' }), /never as root/)
  await assert.rejects(sandbox.files.write('x', 'x', { user: 'root' }), /never as root/)
  await assert.rejects(sandbox.files.write('/etc/x', 'x'), /writable folders/)
  await assert.rejects(create({ lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } }), /keeps its memory/)
})
