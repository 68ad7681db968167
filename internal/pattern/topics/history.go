package topics

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Page is a backlog, or the start of one, for a caller that does not subscribe.
type Page struct {
	Messages []backend.Message
	// Next is the position behind them. More is set if the window has further ones: older ones for last, and otherwise newer.
	Next backend.ID
	More bool
	// These are what a subscription would have been told.
	Lost    wire.LossReason
	Partial bool
}

// History returns the page that req asks for, less the messages of a bus peer.
func (ls *Logs) History(ctx context.Context, req *wire.Request, without uint64) (*Page, error) {
	l := ls.Of(req.Topic)
	if outage := l.outage.Load(); outage != nil {
		return nil, outage
	}
	caughtUp := make(chan error, 1)
	l.CatchUp(func(err error) { caughtUp <- err }, idsIn(&req.Query)...)
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-caughtUp:
		if err != nil {
			return nil, wire.AsError(err)
		}
	}

	p := pager{log: l, selection: window.Selection{Topic: req.Topic, Bus: req.Route == wire.Bus, Without: without}}
	l.mu.Lock()
	p.history = l.history
	l.mu.Unlock()
	if req.Backlog == wire.Last {
		p.backwards(&req.Query)
	} else {
		p.forwards(&req.Query)
	}
	if p.broken || ls.Of(req.Topic) != l {
		return nil, wire.Errorf(wire.Unavailable, "the log was replaced while it was being read: ask again")
	}
	return &p.Page, nil
}

// pager fills a page, and lets appends in between its steps.
type pager struct {
	Page
	log       *Log
	selection window.Selection
	history   uint32
	broken    bool // another history has begun
}

func sizeInPage(m *backend.Message) int { return len(m.Topic) + len(m.From) + len(m.Body) }

func (p *pager) forwards(query *wire.Query) {
	l := p.log
	after, standing := l.locateText(query.After)
	l.mu.Lock()
	cursor, reset := l.backlog(p.selection, query, after, standing)
	if p.Next = l.head; reset {
		cursor, p.Lost = l.window.Oldest(p.selection), wire.Reset
	}
	l.mu.Unlock()

	size := 0
	lost := p.scan(&cursor, p.Next.Seq, func(m *backend.Message) bool {
		if p.More = len(p.Messages) == query.PageLimit() || size >= wire.MaxPageBytes; !p.More {
			size += sizeInPage(m)
			p.add(m)
		}
		return !p.More
	})
	if lost && !reset {
		p.Lost = wire.Expired
	}
	if p.Partial = cursor.Partial(); p.More {
		p.Next = p.Messages[len(p.Messages)-1].ID
	}
}

func (p *pager) backwards(query *wire.Query) {
	before, standing := p.log.locateText(query.Before)
	p.Next = p.log.Head()
	end := p.Next.Seq
	if standing != backend.Foreign && before.Seq > 0 {
		p.Next = backend.ID{Seq: before.Seq - 1, Mark: before.Mark}
	}
	switch {
	case query.Before == "":
	case standing == backend.Foreign:
		p.Lost = wire.Reset
		return
	case standing == backend.Forgotten || before.Seq == 0:
		p.Partial = standing == backend.Forgotten
		return
	default:
		end = before.Seq - 1
	}

	from, wanted := p.findStart(query.Last, end)
	cursor := window.After(p.selection, from)
	p.scan(&cursor, end, func(m *backend.Message) bool {
		p.add(m)
		return true
	})
	p.Partial = p.Partial || len(p.Messages) < wanted
	if n := len(p.Messages); query.Before != "" && n > 0 {
		p.Next = p.Messages[n-1].ID
	}
	older := p.last(1, from)
	p.scan(&older, from, func(*backend.Message) bool {
		p.More = true
		return false
	})
}

// findStart returns the position before the newest count messages up to end, or as many of them as fit into a page.
func (p *pager) findStart(count int, end uint64) (from uint64, fitting int) {
	type found struct {
		seq  uint64
		size int
	}
	var all []found
	cursor := p.last(count, end)
	p.scan(&cursor, end, func(m *backend.Message) bool {
		all = append(all, found{m.ID.Seq, sizeInPage(m)})
		return true
	})
	from, size := end, 0
	for _, f := range slices.Backward(all) {
		if size >= wire.MaxPageBytes {
			break
		}
		from, size, fitting = f.seq-1, size+f.size, fitting+1
	}
	p.Partial = cursor.Partial()
	return from, fitting
}

func (p *pager) last(count int, end uint64) window.Cursor {
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return p.log.window.Last(p.selection, count, end)
}

func (p *pager) add(m *backend.Message) {
	kept := *m
	kept.Body, kept.From = bytes.Clone(m.Body), strings.Clone(m.From)
	p.Messages = append(p.Messages, kept)
}

// scan shows the cursor's messages up to end to visit, under Log.mu, until that returns false. It reports whether any had left.
func (p *pager) scan(cursor *window.Cursor, end uint64, visit func(*backend.Message) bool) (lost bool) {
	for l, more := p.log, true; more; {
		l.mu.Lock()
		if p.broken = p.broken || l.history != p.history; p.broken {
			l.mu.Unlock()
			return lost
		}
		lost = l.window.Lost(cursor) || lost
		for _, m := range l.window.Peek(cursor, end, pageBytes) {
			if more = visit(m); !more {
				break
			}
			cursor.Pass(m)
		}
		more = more && !cursor.Reached(end)
		l.mu.Unlock()
	}
	return lost
}
