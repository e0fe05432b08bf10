// Loads the SDK from the folder that test_sdk.py names, and gives each test file a sandbox to share.
import { createRequire } from 'node:module'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

if (new URL(process.env.E2B_API_URL).hostname !== '127.0.0.1') throw new Error('E2B_API_URL must be on loopback')

export const sdk = createRequire(`${process.env.CLIENT_FOLDER}/`)('@e2b/code-interpreter')
export const isNewest = process.env.CLIENT_FOLDER.endsWith('newest')

const made = []
after(() => Promise.all(made.map((sandbox) => sandbox.kill())))

export async function create(...options) {
  const sandbox = await sdk.Sandbox.create(...options)
  made.push(sandbox)
  return sandbox
}

export async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`never held: ${condition}`)
  }
}
