// Run from a folder that has playwright-core. Arguments: CHROMIUM DOWNLOADS_FOLDER.
// Each line of input is a chain of Playwright calls, as browser.py spells it, and gets one line back.
import { createInterface } from 'node:readline';
import { chromium } from 'playwright-core';

const [executablePath, downloads] = process.argv.slice(1);
const onlyLoopback = '--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP broker.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1';
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', onlyLoopback] });

// Notes the longest time for which the page could not answer.
function timeTasks() {
  window.longestTaskMs = 0;
  const note = (list) => (window.longestTaskMs = Math.max(window.longestTaskMs, ...list.getEntries().map((task) => task.duration)));
  new PerformanceObserver(note).observe({ type: 'longtask' });
}

// The page's own. The browser's messages also tell of the frames', and do not always say whose they are.
function reportBreaches() {
  if (globalThis !== globalThis.top) return;
  globalThis.addEventListener('securitypolicyviolation', (event) => console.log(`Breach of ${event.violatedDirective}: ${event.blockedURI}`));
}

const state = {
  async open(options) {
    await state.context?.close();
    state.context = await browser.newContext({ viewport: { width: 1280, height: 800 }, reducedMotion: 'reduce', ...options });
    state.context.setDefaultTimeout(60_000);
    await state.context.addInitScript(timeTasks);
    await state.context.addInitScript(reportBreaches);
    state.page = await state.context.newPage();
    state.faults = [];
    state.requests = [];
    state.page.on('pageerror', (error) => state.faults.push(String(error.stack)));
    state.page.on('dialog', (dialog) => (state.faults.push(`a dialog said ${dialog.message()}`), dialog.dismiss()));
    state.page.on('console', (message) => message.text().startsWith('Breach of') && state.faults.push(message.text()));
    state.page.on('request', (request) => request.frame() === state.page.mainFrame() && state.requests.push(request.url()));
  },
  async popup(steps) {
    const [opened] = await Promise.all([state.context.waitForEvent('page'), follow(steps)]);
    const text = await opened.locator('body', { hasText: /\S/ }).innerText();
    await opened.close();
    return text;
  },
  async download(steps) {
    const [download] = await Promise.all([state.page.waitForEvent('download'), follow(steps)]);
    const path = `${downloads}/${download.suggestedFilename()}`;
    await download.saveAs(path);
    return path;
  },
};

function follow(steps) {
  return steps.reduce((target, [name, args]) => (args ? target[name](...args) : target[name]), state);
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    const steps = JSON.parse(line);
    const value = await follow(steps);
    // These give an object of Playwright's own.
    const isHandle = /^(goto|reload|goBack|screenshot)$/.test(steps.at(-1)[0]);
    console.log(JSON.stringify({ value: isHandle ? null : (value ?? null) }));
  } catch (error) {
    const shown = await state.page?.locator('body').innerText().catch(() => '');
    console.log(JSON.stringify({ error: `${error.message}\n${state.faults?.join('\n')}\nThe page shows:\n${shown?.replace(/\s+/g, " ").slice(0, 2000)}` }));
  }
}
await browser.close();
