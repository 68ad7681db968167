// Figures and bodies, as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 })
const short = new Intl.NumberFormat('en', { notation: 'compact' })
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 })

export const count = whole.format
export const compact = short.format

/** @type {(n: number, noun: string, plural?: string) => string} */
export const countOf = (n, noun, plural = `${noun}s`) => `${count(n)} ${n === 1 ? noun : plural}`

/** The local time of day, to the millisecond. */
export const clock = new Intl.DateTimeFormat('en', {
  hourCycle: 'h23',
  hour: '2-digit',
  minute: '2-digit',
  second: '2-digit',
  fractionalSecondDigits: 3,
}).format

const timeOnly = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' })
const dateAndTime = new Intl.DateTimeFormat('en', { dateStyle: 'medium', timeStyle: 'short', hourCycle: 'h23' })

/**
 * The local time, with the date unless that is today's.
 * @param {number} ms
 */
export function moment(ms) {
  const date = new Date(ms)
  if (Number.isNaN(date.getTime())) return `${ms} ms` // a token can name a time that no Date holds
  return (date.toDateString() === new Date().toDateString() ? timeOnly : dateAndTime).format(date)
}

/** @param {number} bytes */
export function size(bytes) {
  for (const unit of ['B', 'KiB', 'MiB']) {
    if (bytes < 1024) return `${tenths.format(bytes)} ${unit}`
    bytes /= 1024
  }
  return `${tenths.format(bytes)} GiB`
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 60_000) return `${count(ms / 1000)} s`
  if (ms < 3_600_000) return `${tenths.format(ms / 60_000)} min`
  if (ms < 172_800_000) return `${tenths.format(ms / 3_600_000)} h`
  return `${tenths.format(ms / 86_400_000)} days`
}

/**
 * The first few of many names, one a line.
 * @param {string[]} names
 * @param {number} [total] if there are more than names has
 */
export function firstFew(names, total = names.length) {
  const shown = names.slice(0, 4)
  return [...shown, ...(total > shown.length ? [`and ${count(total - shown.length)} more`] : [])].join('\n')
}

const SHOWN_CHARACTERS = 400
const SHOWN_BYTES = 24

/**
 * The start of a body, in a form that does not keep the rest in memory.
 * @param {string | Uint8Array} body
 * @returns {{ text: string, note: string }}
 */
export function preview(body) {
  if (typeof body !== 'string') {
    const hex = Array.from(body.subarray(0, SHOWN_BYTES), (byte) => byte.toString(16).padStart(2, '0'))
    return { text: hex.join(' ') + (body.length > SHOWN_BYTES ? ' …' : ''), note: `binary, ${size(body.length)}` }
  }
  if (body.length <= SHOWN_CHARACTERS) return { text: body, note: body ? '' : 'empty' }
  // A slice points into its string, and a clone does not.
  const start = structuredClone(body.slice(0, SHOWN_CHARACTERS).replace(/[\ud800-\udbff]$/, ''))
  return { text: `${start}…`, note: countOf(body.length, 'character') }
}

/**
 * A preview in one string.
 * @param {string | Uint8Array} body
 */
export function excerpt(body) {
  const { text, note } = preview(body)
  return note ? `${text} (${note})`.trimStart() : text
}
