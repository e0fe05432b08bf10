// Usage: node lab.js CHROMIUM NOTEBOOK_URL SCREENSHOT. Uses JupyterLab as a person would.
import { chromium } from 'playwright-core';

const [executablePath, url, screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
const page = await browser.newPage({ viewport: { width: 1200, height: 680 } });
page.setDefaultTimeout(90_000);
await page.route((address) => address.hostname !== '127.0.0.1', (route) => route.abort());

const traffic = [];
page.on('websocket', (socket) => {
  if (!socket.url().includes('/channels')) return;
  for (const event of ['framesent', 'framereceived']) socket.on(event, ({ payload }) => traffic.push(String(payload)));
});

async function isSent(text) {
  const deadline = Date.now() + 15_000;
  const found = () => traffic.some((message) => message.includes(text));
  while (!found() && Date.now() < deadline) await page.waitForTimeout(50);
  return found();
}

const command = (name) => page.evaluate((id) => void window.jupyterapp.commands.execute(id), name);
const cells = page.locator('.jp-Notebook .jp-CodeCell');

async function addCell(code) {
  const count = await cells.count();
  await cells.last().locator('.jp-InputPrompt').click();
  await command('notebook:insert-cell-below');
  const cell = cells.nth(count);
  await cell.locator('.cm-content').fill(code);
  return cell;
}

try {
  await page.goto(url);
  await cells.locator('.jp-RenderedImage img').waitFor();
  // The indicator says idle before there is a kernel, and a cell run then opens the kernel picker.
  await page.waitForFunction(() => {
    const context = window.jupyterapp.shell.currentWidget?.sessionContext;
    return context?.isReady && context.session?.kernel?.status === 'idle';
  });

  await command('application:toggle-left-area');

  const total = await addCell('print(sales.sum())');
  await command('notebook:run-cell');
  await total.locator('.jp-OutputArea-output', { hasText: '337' }).waitFor();

  // JupyterLab rebuilds this button as the kernel's status changes, which can swallow a click.
  do {
    await page.locator('.jp-DebuggerBugButton[aria-disabled="false"]').click();
  } while (!(await isSent('"command":"initialize"')));
  await page.locator('.jp-DebuggerBugButton[aria-pressed="true"]').waitFor();
  const debugged = await addCell(
    'def share(region):\n    total = int(sales.sum())\n    return round(int(sales[region]) / total, 2)\n\n' +
      'best = share("west")\nbest',
  );
  const gutter = debugged.locator('.cm-gutter.cm-breakpoint-gutter');
  await gutter.waitFor();
  const [margin, line] = [await gutter.boundingBox(), await debugged.locator('.cm-line').nth(2).boundingBox()];
  await page.mouse.click(margin.x + margin.width / 2, line.y + line.height / 2);
  await page.locator('.jp-DebuggerBreakpoint').waitFor();
  await command('notebook:run-cell');
  await page.locator('.jp-DebuggerCallstackFrame', { hasText: 'share' }).waitFor();
  await page.locator('.jp-DebuggerVariables-body', { hasText: /total.*337/ }).waitFor();
  await page.screenshot({ path: screenshot });
  await command('debugger:continue');
  await debugged.locator('.jp-OutputArea-output', { hasText: '0.41' }).waitFor();

  const widget = await addCell(
    'import ipywidgets\nslider, label = ipywidgets.IntSlider(), ipywidgets.Label()\n' +
      'slider.observe(lambda change: setattr(label, "value", f"moved to {change.new}"), "value")\n' +
      'display(slider, label)',
  );
  await command('notebook:run-cell');
  await widget.locator('.noUi-handle').press('End');
  await widget.getByText('moved to 100').waitFor();
} catch (error) {
  await page.screenshot({ path: screenshot });
  for (const text of traffic.slice(-30)) {
    console.error(/"msg_type": ?"(\w+)/.exec(text)?.[1], /"content".{0,300}/.exec(text)?.[0]);
  }
  throw error;
} finally {
  await browser.close();
}
