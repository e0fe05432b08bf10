import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { release } from 'node:os'
import { test } from 'node:test'
import { create, isNewest, sdk, until } from './setup.mjs'

const sandbox = await create()
const { files } = sandbox
const bytesOf = async (path) => Buffer.from(await files.read(path, { format: 'bytes' }))

test('text is written and read back', async () => {
  const path = '/home/user/new/naïve "日本" 100%.txt'
  assert.deepEqual({ ...(await files.write(path.slice(11), 'héllo')), metadata: undefined },
    { name: 'naïve "日本" 100%.txt', type: 'file', path, metadata: undefined })
  assert.equal(await files.read(path), 'héllo')
  assert.equal(await files.read('~/new/../new/naïve "日本" 100%.txt'), 'héllo')
  await files.write('empty', '')
  assert.equal(await files.read('empty'), '')
  await assert.rejects(files.read('missing'), sdk.NotFoundError)
  await assert.rejects(files.read('new'), /is a directory/)
})

test('a batch writes each file', async () => {
  const batch = [
    { path: '/tmp/batch/one "1".txt', data: '\r\n--\r\n' },
    { path: '/home/user/batch/二.txt', data: '' },
    { path: '/home/user/batch/large', data: 'x'.repeat(3_000_000) },
  ]
  assert.deepEqual((await files.write(batch)).map((info) => info.path), batch.map((file) => file.path))
  for (const { path, data } of batch) assert.ok((await files.read(path)) === data, path)
})

test('large bytes travel as a form, a stream and gzip', async () => {
  const data = Buffer.concat([randomBytes(1_500_000), Buffer.alloc(1_500_000)])
  await files.write('form', new Blob([data]))
  await files.write('stream', new Blob([data]).stream())
  await files.write('zipped', new Blob([data]), { gzip: true })
  for (const path of ['form', 'stream', 'zipped']) assert.ok(data.equals(await bytesOf(path)), path)
  const stream = await files.read('form', { format: 'stream', gzip: true })
  assert.ok(data.equals(Buffer.from(await new Response(stream).arrayBuffer())))
})

test('folders are made, listed, renamed and removed', async () => {
  assert.equal(await files.makeDir('tree/a/b'), true)
  assert.equal(await files.makeDir('tree/a/b'), false)
  await files.write('tree/a/f', 'abc')
  await sandbox.commands.run('ln -s a tree/link')
  const listed = async (depth) => (await files.list('tree', { depth })).map((e) => `${e.type} ${e.path.slice(16)}`)
  const link = isNewest ? 'symlink link' : 'dir link'
  assert.deepEqual(await listed(1), ['dir a', link])
  assert.deepEqual(await listed(2), ['dir a', 'dir a/b', 'file a/f', link])

  const { size, mode, permissions, owner, group, modifiedTime } = await files.getInfo('tree/a/f')
  assert.deepEqual([size, mode, permissions, owner, group], [3, 0o644, '-rw-r--r--', 'user', 'user'])
  assert.ok(Math.abs(modifiedTime - Date.now()) < 600_000)
  assert.equal((await files.getInfo('tree/link')).symlinkTarget, '/home/user/tree/a')

  assert.equal((await files.rename('tree/a/f', 'tree/moved/g')).path, '/home/user/tree/moved/g')
  assert.deepEqual([await files.exists('tree/a/f'), await files.exists('tree/moved/g')], [false, true])
  await assert.rejects(files.rename('tree/a/f', 'x'), sdk.NotFoundError)
  await assert.rejects(files.makeDir('tree/moved/g'), sdk.InvalidArgumentError)
  await assert.rejects(files.list('tree/moved/g'), sdk.InvalidArgumentError)

  await files.remove('tree')
  await files.remove('tree')
  await assert.rejects(files.list('tree'), sdk.NotFoundError)
})

test('the read-only folders can be looked at, and not changed', async () => {
  const top = (await files.list('/')).map((entry) => entry.path)
  assert.ok(top.includes('/home') && top.includes('/usr'), String(top))
  assert.deepEqual([await files.exists('/usr/bin/env'), await files.exists('/usr/bin/absent')], [true, false])
  assert.equal(await files.read('/etc/passwd'), (await sandbox.commands.run('cat /etc/passwd')).stdout)
  await assert.rejects(files.write('/etc/passwd', 'x'), /writable folders/)
  await assert.rejects(files.remove('/etc/passwd'), /writable folders/)
  await assert.rejects(files.read('/proc/1/environ'), /writable folders/)
  await assert.rejects(files.read('/dev/zero'), /not a regular file/)
})

test('metadata stays with a file until it is replaced', async () => {
  const metadata = { 'source-id': 'a b', empty: '' }
  const [major, minor] = release().split('.').map(Number)
  if (major * 100 + minor < 606) return assert.rejects(files.write('tagged/a', '', { metadata }), /Linux 6.6/)

  const written = await files.write([{ path: 'tagged/a', data: '1' }, { path: 'tagged/b', data: '2' }], { metadata })
  for (const entry of [...written, ...(await files.list('tagged'))]) assert.deepEqual(entry.metadata, metadata)
  assert.deepEqual((await files.rename('tagged/a', '/tmp/tagged')).metadata, metadata)

  await sandbox.commands.run('chmod 444 tagged/b')
  await files.write('tagged/b', 'zipped', { gzip: true, metadata: { Second: '2' } })
  await assert.rejects(files.write('tagged/b', 'lost', { metadata: { long: 'x'.repeat(4000) } }), /at most 4000 bytes/)
  const { mode, metadata: replaced } = await files.getInfo('tagged/b')
  assert.deepEqual([mode, replaced, await files.read('tagged/b')], [0o444, { second: '2' }, 'zipped'])

  await files.write('/tmp/tagged', 'plain')
  assert.equal((await files.getInfo('/tmp/tagged')).metadata, undefined)
  await sandbox.runCode('import os; os.setxattr("/tmp/tagged", "user.e2b.own", b"x"); os.setxattr("/tmp/tagged", "user.y", b"")')
  assert.deepEqual((await files.getInfo('/tmp/tagged')).metadata, { own: 'x' })
})

test('a watch can describe what changed, and keeps its order under a burst', async () => {
  await files.makeDir('described')
  const seen = []
  const options = { includeEntry: true, allowNetworkMounts: true }
  const watch = await files.watchDir('described', (event) => seen.push(event), options)
  await files.write('described/first', 'abc')
  await until(() => seen.length === 2)
  assert.deepEqual([seen[1].type, seen[1].entry.path, seen[1].entry.size], ['write', '/home/user/described/first', 3])

  await sandbox.commands.run('cd described; mkdir {1..600}; rm first')
  await until(() => seen.at(-1).type === 'remove')
  assert.deepEqual(seen.slice(2, -1).map((event) => Number(event.name)), Array.from({ length: 600 }, (_, n) => n + 1))
  assert.equal(seen.at(-1).entry, undefined)
  await watch.stop()
})

test('a watch reports changes, in new folders too', async () => {
  await files.makeDir('watched')
  const seen = new Set()
  const watch = await files.watchDir('watched', (event) => seen.add(`${event.type} ${event.name}`), { recursive: true })
  await files.write('watched/top', '1')
  await files.write('watched/in/side', '2')
  await files.remove('watched/top')
  await until(() => seen.has('remove top') && seen.has('write in/side'))
  await watch.stop()
  assert.deepEqual([...seen].sort(),
    ['create in', 'create in/side', 'create top', 'remove top', 'write in/side', 'write top'])
  await assert.rejects(files.watchDir('missing', () => {}), sdk.NotFoundError)
  await assert.rejects(files.watchDir('watched/in/side', () => {}), sdk.InvalidArgumentError)
})

test('a signed URL opens one file, one way, for a while', async () => {
  const form = new FormData()
  form.append('file', 'by URL')
  const uploadUrl = await sandbox.uploadUrl('signed é.txt', { useSignatureExpiration: 600 })
  const uploaded = await fetch(uploadUrl, { method: 'POST', body: form })
  assert.deepEqual(await uploaded.json(), [{ name: 'signed é.txt', type: 'file', path: '/home/user/signed é.txt' }])

  const url = await sandbox.downloadUrl('signed é.txt')
  assert.equal(await (await fetch(url)).text(), 'by URL')
  assert.equal((await fetch(url.replace('signed', 'other'))).status, 401)
  assert.equal((await fetch(uploadUrl)).status, 401)
  const expired = await fetch(await sandbox.downloadUrl('signed é.txt', { useSignatureExpiration: -5 }))
  assert.deepEqual(await expired.json(), { code: 401, message: 'signature is already expired' })
})
