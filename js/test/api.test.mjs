import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { root, run, scratchDirectory } from './support/broker.mjs'

/** Each line of the declarations, behind the name of the type that it is in. */
async function features() {
  const out = scratchDirectory()
  await run(join(root, 'node_modules/.bin/tsc'), ['-p', 'js/tsconfig.types.json', '--removeComments', '--outDir', out], { cwd: root })
  const read = (name) => readFileSync(join(out, name), 'utf8').split(/\r?\n/)
  const lines = [...read('client.d.mts'), 'react', ...read('react.d.mts').map((line) => `    ${line}`)]
  const within = []
  return lines.flatMap((line) => {
    const text = line.trim().replace(/;$/, '')
    within.length = Math.max(line.search(/\S/), 0) / 4
    within.push(text.replace(/( =.*|\(.*| \{)$/, ''))
    return /^$|^\}|^#private|^import |^react$/.test(text) ? [] : [[...within.slice(0, -1), text].join(', ')]
  })
}

test('the declarations are those of api/js.txt', async () => {
  const path = join(root, 'api/js.txt')
  const recorded = readFileSync(path, 'utf8').split(/\r?\n/).filter(Boolean)
  const declared = (await features()).sort()
  const gone = recorded.filter((line) => !declared.includes(line))
  assert.ok(!gone.length, `this is a BREAK: programs rely on lines that are gone or changed (see api/README.md):\n${gone.join('\n')}`)
  if (process.env.RECORD_API === '1') return writeFileSync(path, `${declared.join('\n')}\n`)
  const added = declared.filter((line) => !recorded.includes(line))
  assert.ok(!added.length, `these are new and will be kept for good; if they are meant to be public, run \`api/record\`:\n${added.join('\n')}`)
})
