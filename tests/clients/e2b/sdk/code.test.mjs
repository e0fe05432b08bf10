import assert from 'node:assert/strict'
import { test } from 'node:test'
import { create, isNewest, sdk, until } from './setup.mjs'

const sandbox = await create({ envs: { TIER: 'sandbox' } })
const resultOf = async (code) => {
  const execution = await sandbox.runCode(code)
  assert.equal(execution.error, undefined)
  assert.equal(execution.results.length, 1)
  return execution.results[0]
}

test('cells are numbered from one, share variables, and start at home', async () => {
  assert.equal((await sandbox.runCode('import getpass, os')).executionCount, 1)
  const execution = await sandbox.runCode('f"{getpass.getuser()} {os.getcwd()} {os.environ[\'HOME\']}"')
  assert.deepEqual([execution.text, execution.executionCount], ['user /home/user /home/user', 2])
  assert.equal((await sandbox.runCode('!pwd')).logs.stdout.join('').trim(), '/home/user')
  assert.equal((await sandbox.runCode('\n    indented = 3\n    indented\n    ')).text, '3')
})

test('each kind of output reaches its callback once', async () => {
  const seen = []
  const execution = await sandbox.runCode(
    'import sys; print("out"); print("err", file=sys.stderr); display(5); {}["key"]',
    {
      onStdout: (message) => seen.push(`stdout ${message.line}`),
      onStderr: (message) => seen.push(`stderr ${message.line}`),
      onResult: (result) => seen.push(`result ${result.text} ${result.isMainResult}`),
      onError: (error) => seen.push(`error ${error.name} ${error.value}`),
    }
  )
  assert.deepEqual(seen.sort(), ["error KeyError 'key'", 'result 5 false', 'stderr err\n', 'stdout out\n'])
  assert.match(execution.error.traceback, /KeyError/)
})

test('output streams while the cell runs', async () => {
  const code = 'import os, time\nprint("waiting")\nwhile not os.path.exists("go"): time.sleep(0.01)\n"released"'
  assert.equal((await sandbox.runCode(code, { onStdout: () => sandbox.files.write('go', '') })).text, 'released')
})

test('a line that is written in pieces comes whole, and an unfinished one still comes', async () => {
  const pieces = 'import os, time\nfor piece in b"one", b" line", b"\\n": os.write(1, piece); time.sleep(0.002)'
  // A loaded machine may part the pieces by more than a line is waited for.
  await until(async () => (await sandbox.runCode(pieces)).logs.stdout[0] === 'one line\n')
  const code = 'print("wait", end="", flush=True)\nwhile not os.path.exists("seen"): time.sleep(0.01)\nprint("last", end="")'
  const { logs } = await sandbox.runCode(code, { onStdout: () => sandbox.files.write('seen', '') })
  assert.deepEqual(logs.stdout, ['wait', 'last'])
})

test('a form that is too large to send is missed aloud', async () => {
  const { results, logs } = await sandbox.runCode('import IPython; IPython.display.HTML("x" * 34_000_000)')
  assert.equal(results[0].html, undefined)
  assert.match(logs.stderr.join(''), /text\/html was left out/)
})

test('long text in any script arrives whole', async () => {
  const { logs } = await sandbox.runCode('print("語😀" * 300_000)')
  assert.ok(logs.stdout.join('') === '語😀'.repeat(300_000) + '\n')
})

const readers = [
  ['python', 'import os; print(os.environ["TIER"])'],
  ['js', 'console.log(process.env.TIER)'],
  ['ts', 'console.log(process.env.TIER as string)'],
  ['bash', 'echo "$TIER"'],
  ['r', 'writeLines(Sys.getenv("TIER"))'],
  ['java', 'System.out.print(System.getenv("TIER") + "\\n");'],
]
// The SDK only passes the language on, so one version of it is enough for the kernels that are slow to start.
for (const [language, read] of isNewest ? readers : readers.slice(0, 2)) {
  test(`in ${language}, a call's variables last for that call`, async () => {
    const hostile = `it's "$(quoted)" \\ é`
    assert.deepEqual((await sandbox.runCode(read, { language, envs: { TIER: hostile } })).logs.stdout, [`${hostile}\n`])
    assert.deepEqual((await sandbox.runCode(read, { language })).logs.stdout, ['sandbox\n'])
  })
}

test('a timeout interrupts the cell and keeps the variables', async () => {
  await sandbox.runCode('survivor = 1')
  await assert.rejects(sandbox.runCode('import time; time.sleep(600)', { timeoutMs: 300 }), sdk.TimeoutError)
  assert.equal((await sandbox.runCode('survivor')).text, '1')
})

test('contexts are made, listed, restarted and removed', async () => {
  const fresh = await create()
  const languages = (await fresh.listCodeContexts()).map((context) => context.language)
  assert.deepEqual(languages, ['python', 'javascript'])

  const context = await fresh.createCodeContext({ cwd: '/tmp' })
  assert.deepEqual((await fresh.listCodeContexts()).at(-1), { id: context.id, language: 'python', cwd: '/tmp' })
  assert.equal((await fresh.runCode('import os; own = os.getcwd(); own', { context })).text, '/tmp')
  assert.equal((await fresh.runCode('own')).error.name, 'NameError')

  await fresh.restartCodeContext(context)
  assert.equal((await fresh.runCode('own', { context })).error.name, 'NameError')
  await fresh.removeCodeContext(context)
  await assert.rejects(fresh.runCode('1', { context }), sdk.NotFoundError)
  await assert.rejects(fresh.restartCodeContext(context), sdk.NotFoundError)
  await assert.rejects(fresh.runCode('1', { language: 'klingon' }), /klingon/)
})

test('every MIME type has its field', async () => {
  const bundle = {
    'text/plain': 'plain', 'text/html': '<b>', 'text/markdown': '# m', 'image/svg+xml': '<svg/>', 'image/png': 'UE5H',
    'image/jpeg': 'SlBH', 'application/pdf': 'UERG', 'text/latex': '$x$', 'application/javascript': 'f()',
    'application/json': { a: [1] },
  }
  const result = await resultOf(`display(${JSON.stringify(bundle)}, raw=True)`)
  const fields = ['text', 'html', 'markdown', 'svg', 'png', 'jpeg', 'pdf', 'latex', 'javascript', 'json']
  assert.deepEqual(fields.map((field) => result[field]), Object.values(bundle))
  assert.deepEqual(result.extra, {})
})

test('lists and dicts have json, and frames have data', async () => {
  assert.deepEqual((await resultOf('{"a": [1, 2.5, None]}')).json, { a: [1, 2.5, null] })
  assert.deepEqual((await resultOf('import pandas as pd; pd.DataFrame({"n": [1, 2]})')).data, { n: [1, 2] })
})

test('a figure has a picture and a chart', async () => {
  const { png, chart } = await resultOf(
    'import matplotlib.pyplot as plt; plt.bar(["a", "b"], [3, 4]); plt.savefig("bars.png"); plt.show()'
  )
  assert.ok(png.startsWith('iVBOR'))
  assert.deepEqual(chart.elements.map((bar) => [bar.label, bar.value]), [['a', 3], ['b', 4]])
  assert.ok((await resultOf('plt.plot([1]); plt.savefig("closed.png"); plt.close()')).png)
})

test('a Pillow image comes once, whether it is the value, shown or saved', async () => {
  await sandbox.runCode('from PIL import Image; image = Image.new("RGB", (4, 4))')
  for (const code of ['image', 'image.show()', 'image.save("saved.png")']) assert.ok((await resultOf(code)).png, code)
})

test('a kernel that dies is an error of the cell', async () => {
  const doomed = await create()
  assert.equal((await doomed.runCode('import os; os.kill(os.getpid(), 9)')).error.name, 'KernelDied')
  assert.equal((await doomed.runCode('1 + 1')).text, '2')
})

test('a sandbox that is killed under a cell is not taken for a success', async () => {
  const doomed = await create()
  const execution = doomed.runCode('import time; print("begun"); time.sleep(600)', { onStdout: () => doomed.kill() })
  await assert.rejects(execution, (error) => error instanceof sdk.TimeoutError && /killed/.test(error.message))
})
