// Usage: node services.js GATEWAY_URL KERNELSPEC. The context must hold `answer = 42`.
import assert from 'node:assert/strict';
import services from '@jupyterlab/services';

const [baseUrl, name] = process.argv.slice(2);
const serverSettings = services.ServerConnection.makeSettings({
  baseUrl,
  wsUrl: baseUrl.replace('http', 'ws'),
  token: process.env.CELLBLOCK_API_KEY,
  appendToken: true,
});

async function run(kernel, code, handlers = {}) {
  const future = kernel.requestExecute({ code, allow_stdin: true });
  let text;
  future.onIOPub = (message) => {
    if (message.header.msg_type === 'execute_result') text = message.content.data['text/plain'];
    if (message.header.msg_type === 'stream') handlers.onStream?.();
  };
  future.onStdin = (prompt) => kernel.sendInputReply({ status: 'ok', value: handlers.input }, prompt.header);
  return { ...(await future.done).content, text };
}

const specs = await services.KernelSpecAPI.getSpecs(serverSettings);
assert.equal(specs.kernelspecs[name].language, 'python');

const manager = new services.KernelManager({ serverSettings });
const kernel = await manager.startNew({ name });
assert.equal((await kernel.info).language_info.name, 'python');
assert.equal((await run(kernel, 'answer')).text, '42');
assert.equal((await run(kernel, 'input()', { input: '語' })).text, "'語'");
assert.deepEqual((await kernel.requestComplete({ code: 'answ', cursor_pos: 4 })).content.matches, ['answer']);

const echoed = new Promise((resolve) =>
  kernel.registerCommTarget('bytes', (_, message) => resolve(message.buffers[0])),
);
await run(kernel, "from ipykernel.comm import Comm; channel = Comm(target_name='bytes', buffers=[b'\\0\\xff'])");
const view = await echoed;
assert.deepEqual([view.byteLength, view.getUint8(1)], [2, 255]);

let interrupt;
const onStream = () => (interrupt ??= kernel.interrupt());
assert.equal((await run(kernel, 'print(flush=True)\nwhile True: pass', { onStream })).ename, 'KeyboardInterrupt');

await kernel.restart();
assert.equal((await run(kernel, 'answer')).ename, 'NameError');
assert.equal((await run(kernel, 'after_restart = 1')).status, 'ok');

await kernel.shutdown();
assert.equal(await services.KernelAPI.getKernelModel(kernel.id, serverSettings), undefined);

// VS Code starts its kernels in this way.
const sessions = new services.SessionManager({ serverSettings, kernelManager: manager });
const session = await sessions.startNew({ path: 'a.ipynb', name: 'a', type: 'notebook', kernel: { name } });
await session.setPath('b.ipynb');
await session.changeKernel({ name });
const [listed] = await services.SessionAPI.listRunning(serverSettings);
assert.deepEqual([listed.path, listed.kernel.id], ['b.ipynb', session.kernel.id]);

// Its socket is cut in the middle of a cell, and it reconnects by itself.
let lines = '';
const counting = session.kernel.requestExecute({
  code: 'import time\nfor n in range(10): print(n, flush=True); time.sleep(0.02)',
});
counting.onIOPub = (message) => {
  if (message.header.msg_type !== 'stream') return;
  if (!lines) session.kernel._ws.terminate();
  lines += message.content.text;
};
assert.equal((await run(session.kernel, 'n')).text, '9');
assert.equal(lines.replaceAll('\n', ''), '0123456789');
await session.shutdown();
assert.deepEqual(await services.SessionAPI.listRunning(serverSettings), []);
manager.dispose();
// The library leaves a timer running for ten seconds.
process.exit(0);
