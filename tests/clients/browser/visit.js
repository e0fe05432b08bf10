// Run from a folder that has playwright-core. Arguments: CHROMIUM SCENE SETTINGS_JSON. Prints what the scene saw.
import { chromium } from 'playwright-core';

const [executablePath, scene, settings] = process.argv.slice(1);
const onlyLoopback = '--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP localhost 127.0.0.1, MAP *.apps.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1';
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', onlyLoopback] });
const page = await browser.newPage();
page.setDefaultTimeout(120_000);

const scenes = {
  async streamlit({ link }) {
    await page.goto(link);
    await page.getByLabel('Name').fill('Zoë');
    await page.keyboard.press('Enter');
    await page.getByText('Hello, Zoë').waitFor();
    await page.locator('input[type=file]').setInputFiles({ name: 'a.csv', mimeType: 'text/csv', buffer: Buffer.alloc(3e6) });
    return { address: page.url(), upload: await page.getByText('Received').textContent() };
  },

  async vite({ link, edit }) {
    const connected = page.waitForEvent('console', (message) => message.text().includes('[vite] connected'));
    await page.goto(link);
    await Promise.all([connected, page.getByText('version 1').waitFor()]);
    await page.evaluate(() => (window.wasNotReloaded = true));
    await fetch(edit.url, edit);
    await page.getByText('version 2').waitFor();
    return page.evaluate(() => window.wasNotReloaded);
  },

  // The user has opened `victim`, and then opens a hostile sandbox's page.
  async hostile({ link, victim, api, key }) {
    await page.goto(victim.link);
    const own = await page.evaluate(async () => (await fetch('/data.js?own')).status);
    await page.goto(link);
    const got = await page.evaluate(
      async ({ victim, api, key }) => {
        const read = (url, options) => fetch(url, { credentials: 'include', ...options }).then((reply) => reply.text(), () => 'blocked');
        const load = (tag, src) =>
          new Promise((done) => document.body.append(Object.assign(document.createElement(tag), { src, onload: done, onerror: done })));
        const dial = (url) =>
          new Promise((done) => Object.assign(new WebSocket(url.replace('http', 'ws')), { onopen: () => done('open'), onerror: () => done('blocked') }));
        await load('script', `${victim.url}/data.js`);
        await load('iframe', `${victim.url}/framed`);
        await read(`${victim.url}/posted`, { method: 'POST', mode: 'no-cors' });
        await read(`${api}/v1/sandboxes?token=${key}`, { method: 'POST', mode: 'no-cors', body: '{}' });
        await load('iframe', `${api}/console/`);
        const consoleFrame = await Promise.resolve().then(() => window.frames[1].document.title).catch(() => 'blocked');
        return {
          cookie: document.cookie,
          script: window.secret ?? 'blocked',
          port: await read(`${victim.url}/data.js`),
          portSocket: await dial(`${victim.url}/socket`),
          api: await read(`${api}/v1/sandboxes`, { headers: { Authorization: `Bearer ${key}` } }),
          apiSocket: await dial(`${api}/jupyter/api/kernels/default/channels?token=${key}`),
          ownApi: (await fetch('/v1/sandboxes', { headers: { Authorization: `Bearer ${key}` } })).headers.get('Server'),
          console: await read(`${api}/console/`),
          consoleFrame,
        };
      },
      { victim, api, key },
    );
    return { own, ...got };
  },
};

console.log(JSON.stringify(await scenes[scene](JSON.parse(settings))));
await browser.close();
