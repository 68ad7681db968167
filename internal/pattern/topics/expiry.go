package topics

import (
	"time"

	"github.com/hermod-broker/hermod/internal/util/trim"
)

// expiry takes old messages out of the window. It is guarded by Log.mu.
type expiry struct {
	timer   *time.Timer // nil while the window is empty
	peak    int64       // the window's bytes at their most, since a trim was last suggested
	stopped bool
}

// expireLater needs Log.mu.
func (l *Log) expireLater(age time.Duration) {
	l.expiry.peak = max(l.expiry.peak, l.window.Bytes())
	if l.expiry.timer == nil && l.window.Bytes() > 0 && !l.expiry.stopped {
		l.expiry.timer = time.AfterFunc(l.config.Retain-age, l.expire)
	}
}

func (l *Log) expire() {
	if l.expireSome() {
		trim.Suggest()
	}
}

// expireSome reports whether the window has shrunk enough to return memory.
func (l *Log) expireSome() (shrunk bool) {
	const (
		pause          = 50 * time.Microsecond // lets appends in while much expires at once
		worthReturning = 8 << 20
	)
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.expiry
	next, more := l.window.Expire()
	if more && e.timer != nil {
		e.timer.Reset(max(next, pause))
	} else {
		e.timer = nil
	}
	bytes := l.window.Bytes()
	if shrunk = e.peak >= worthReturning && bytes <= e.peak/4; shrunk {
		e.peak = bytes
	}
	return shrunk
}

func (l *Log) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry.stopped = true; l.expiry.timer != nil {
		l.expiry.timer.Stop()
		l.expiry.timer = nil
	}
}
