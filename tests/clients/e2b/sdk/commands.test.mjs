import assert from 'node:assert/strict'
import { test } from 'node:test'
import { create, isNewest, sdk, until } from './setup.mjs'

const sandbox = await create({ envs: { TIER: 'sandbox' } })
const { commands, pty } = sandbox
const pids = async () => (await commands.list()).map((process) => process.pid)

test('a command runs at home, as the user, with the variables asked for', async () => {
  const { stdout, stderr, exitCode } = await commands.run('echo $(whoami) $PWD $TIER $OWN; echo é >&2', { envs: { OWN: 'x' } })
  assert.deepEqual([stdout, stderr, exitCode], ['user /home/user sandbox x\n', 'é\n', 0])
  assert.equal((await commands.run('pwd', { cwd: '/tmp' })).stdout, '/tmp\n')
  await assert.rejects(commands.run('pwd', { cwd: '/missing' }), sdk.InvalidArgumentError)
})

test('commands and cells use the same Python', async () => {
  const { stdout } = await commands.run('python3 -c "import sys; print(sys.prefix, end=str())"')
  assert.equal(stdout, (await sandbox.runCode('import sys; sys.prefix')).text)
})

test('a failure carries its exit code and output', async () => {
  await assert.rejects(commands.run('echo partial; exit 3'), { exitCode: 3, stdout: 'partial\n', error: 'exit status 3' })
})

test('much output arrives whole', async () => {
  const expected = Array.from({ length: 200_000 }, (_, index) => `${index + 1}\n`).join('')
  assert.ok((await commands.run('seq 200000')).stdout === expected)
})

test('a timeout kills the command', async () => {
  await assert.rejects(commands.run('sleep 600', { timeoutMs: 1000 }), sdk.TimeoutError)
  await until(async () => (await pids()).length === 0)
})

test('a background command is listed, and killed with its children', async () => {
  const handle = await commands.run('sleep 601 & sleep 602', { background: true, envs: { A: 'b' } })
  const [listed] = await commands.list()
  assert.deepEqual([listed.pid, listed.cmd, listed.args.at(-1), listed.envs],
    [handle.pid, '/bin/bash', 'sleep 601 & sleep 602', { A: 'b' }])
  assert.equal(await commands.kill(handle.pid), true)
  assert.equal(await commands.kill(handle.pid), false)
  await assert.rejects(handle.wait(), { exitCode: -1, error: 'signal: killed' })
  await until(async () => (await commands.run('cat /proc/*/comm; true')).stdout.includes('sleep') === false)
})

test('a command outlives its connection, and takes input from the next', async () => {
  const first = await commands.run('cat', { background: true, stdin: true })
  await first.disconnect()
  const second = await commands.connect(first.pid)
  await commands.sendStdin(first.pid, 'línea\n')
  await commands.sendStdin(first.pid, '')
  await commands.closeStdin(first.pid)
  assert.equal((await second.wait()).stdout, 'línea\n')
  await assert.rejects(commands.connect(first.pid), sdk.NotFoundError)
  assert.equal((await commands.run('cat')).stdout, '')
})

if (isNewest) {
  test('input can be streamed', async () => {
    const handle = await commands.run('wc -c', { background: true, stdin: true })
    const input = commands.streamInput(handle.pid)
    for (let count = 0; count < 4; count++) await input.send(new Uint8Array(50_000))
    await input.close()
    await commands.closeStdin(handle.pid)
    assert.equal((await handle.wait()).stdout, '200000\n')
  })
}

test('a terminal runs a shell, and can be resized and joined', async () => {
  let screen = ''
  const onData = (data) => (screen += Buffer.from(data))
  const shell = await pty.create({ cols: 80, rows: 24, onData, envs: { OWN: 'mine' } })
  const type = (text) => pty.sendInput(shell.pid, Buffer.from(text))
  await type('echo $OWN $(stty size)\n')
  await until(() => screen.includes('mine 24 80'))
  await shell.disconnect()

  const joined = await pty.connect(shell.pid, { onData })
  await pty.resize(shell.pid, { cols: 100, rows: 30 })
  await type('stty size; exit\n')
  assert.equal((await joined.wait()).exitCode, 0)
  assert.match(screen, /30 100/)

  const other = await pty.create({ cols: 80, rows: 24, onData })
  assert.equal(await pty.kill(other.pid), true)
  await assert.rejects(other.wait(), sdk.CommandExitError)
})

test('a sandbox that is killed under a command is not taken for an exit', async () => {
  const doomed = await create()
  await assert.rejects(doomed.commands.run('echo begun; sleep 600', { onStdout: () => doomed.kill() }), sdk.TimeoutError)
})
