import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect, listen, whileAway } from './support/client.mjs'
import { startProxy } from './support/proxy.mjs'
import { mint, startGuardedBroker } from './support/tokens.mjs'
import { retime, until } from './support/wait.mjs'

const codes = (errors) => errors.map(({ code }) => code)
const renewSoon = (ms) => (ms > 600_000 ? 500 : ms)

test('a token that is renewed in time keeps its socket, and a fixed one ends with one error', async (t) => {
  const broker = await startGuardedBroker(t)
  const owner = { Authorization: `Bearer ${await mint('--allow', '/pub', '--sub', 'fry')}` }
  const living = (ttl) => mint('--allow', '/sub/news', '--sub', 'leela', '--ttl', ttl)
  retime(t, renewSoon)
  const renewing = connect(t, broker.url, { token: () => living('1h') })
  const renewed = listen(renewing.client, '/sub/news')
  await renewed.gets('ready')
  const fixed = connect(t, broker.url, { token: await living('4s') })
  const expired = listen(fixed.client, '/sub/news')

  const sent = []
  const publish = async () => {
    sent.push(`m${sent.length}`)
    await broker.post('/pub/news', sent.at(-1), owner)
  }
  await until(() => publish().then(() => fixed.client.state === 'closed'))
  await sleep(500) // longer than the first back-off, in which a loop would show
  await until(() => renewing.wrote.filter((frame) => frame.startsWith('/multi/auth')).length >= 2)
  await publish()
  await renewed.gets(sent.at(-1))

  assert.deepEqual(renewed.log, ['ready', ...sent])
  assert.equal(renewed.messages[0].from, 'fry')
  assert.deepEqual([renewing.sockets.length, renewing.states, renewing.errors], [1, ['open'], []])
  assert.deepEqual([fixed.sockets.length, fixed.states.at(-1), codes(fixed.errors)], [1, 'closed', ['unauthorized']])
  assert.equal(expired.log.at(-1), 'error unauthorized')
  await assert.rejects(fixed.client.send('/pub/news', 'x'), { code: 'closed' })
})

test('a bad token fails what waits, and closes the client', async (t) => {
  const broker = await startGuardedBroker(t)
  const { client, sockets, errors } = connect(t, broker.url, { token: `${await mint('--allow', '/')}A` })
  const news = listen(client, '/sub/news')
  await assert.rejects(client.send('/pub/news', 'x'), { code: 'unauthorized' })
  assert.deepEqual([client.state, sockets.length, codes(errors), news.log], ['closed', 1, ['unauthorized'], ['error unauthorized']])
})

test('a missing grant fails only its own request', async (t) => {
  const broker = await startGuardedBroker(t)
  const { client, sockets } = connect(t, broker.url, { token: await mint('--allow', '/sub/news', '--allow', '/pub/news') })
  const [news, payroll] = [listen(client, '/sub/news'), listen(client, '/sub/payroll')]
  await assert.rejects(client.send('/pub/payroll', 'x'), { code: 'forbidden' })
  await client.send('/pub/news', 'granted')
  await news.gets('granted')
  assert.deepEqual([sockets.length, payroll.log], [1, ['error forbidden']])
})

/** A broker on which the topic a is public, and a token function for login.user, who is a guest if null. */
async function setUpLogin(t, user, ...mintFlags) {
  const broker = await startGuardedBroker(t, '--public', '/sub/a', '--public', '/pub/a')
  const login = { user, calls: 0 }
  const token = async () => {
    const minted = login.user && (await mint('--allow', '/', '--sub', login.user, ...mintFlags))
    login.calls++
    return minted
  }
  return { broker, proxy: await startProxy(t, broker.url), login, token }
}

/** Checks that the next message is the first to arrive, and whose it is. */
async function sendsAs(client, listener, user) {
  await client.send('/pub/a', 'own')
  await listener.gets('own')
  assert.deepEqual(listener.messages.map(({ from }) => from ?? null), [user])
}

for (const [first, next] of [['fry', 'leela'], ['fry', null], [null, 'leela']]) {
  test(`a send of ${first} that waits out an outage does not go out as ${next}`, async (t) => {
    const { proxy, login, token } = await setUpLogin(t, first)
    const { client } = connect(t, proxy.url, { token })
    const listener = listen(client, '/sub/a')
    await listener.gets('ready')
    let refused
    await whileAway(client, proxy, () => {
      refused = assert.rejects(client.send('/pub/a', 'private'), { code: 'unauthorized', message: /another user/ })
      login.user = next
    })
    await refused
    await sendsAs(client, listener, next)
  })
}

test('nor does one that waits for the first connection', async (t) => {
  const { proxy, login, token } = await setUpLogin(t, 'fry')
  proxy.refusing = true
  const { client } = connect(t, proxy.url, { token })
  const listener = listen(client, '/sub/a')
  const refused = assert.rejects(client.send('/pub/a', 'private'), { code: 'unauthorized' })
  await until(() => login.calls)
  login.user = 'leela'
  proxy.refusing = false
  await refused
  await sendsAs(client, listener, 'leela')
})

for (const next of ['leela', null]) {
  test(`a renewal for ${next} makes a new connection, with no error`, async (t) => {
    const { broker, login, token } = await setUpLogin(t, 'fry', '--ttl', '1h')
    retime(t, renewSoon)
    const { client, errors } = connect(t, broker.url, { token })
    const listener = listen(client, '/sub/a')
    await listener.gets('ready')
    login.user = next
    await listener.gets('ready', 2)
    await sendsAs(client, listener, next)
    assert.deepEqual(errors, [])
  })
}

for (const nothing of [null, undefined, '']) {
  test(`a guest whose token is ${JSON.stringify(nothing)} has the public topics, and the others once logged in`, async (t) => {
    const { proxy, login, token } = await setUpLogin(t, nothing)
    const { client, sockets } = connect(t, proxy.url, { token })
    const [members, listener] = [listen(client, '/sub/members'), listen(client, '/sub/a')]
    await assert.rejects(client.send('/pub/members', 'x'), { code: 'unauthorized' })
    await sendsAs(client, listener, null)
    await listen(client, '/sub/members').gets('error unauthorized')
    assert.equal(sockets.length, 1)
    await whileAway(client, proxy, () => (login.user = 'fry'))
    await members.gets('ready')
    assert.deepEqual(members.log, ['error unauthorized', 'ready'])
  })
}
