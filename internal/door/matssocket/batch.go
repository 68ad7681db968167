package matssocket

import (
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire"
)

// batch is what the frames since the last settle have asked for. Its SUBs share one record,
// and are judged by its last token, which the client sends behind the SUB that needs it.
type batch struct {
	hello   *envelope
	subs    []envelope
	unsubs  map[string]int // how many of the subs came before each topic's last UNSUB
	answers []envelope

	renewed, prompted bool
}

func (b *batch) unsubscribe(topic string) {
	if b.unsubs == nil {
		b.unsubs = make(map[string]int)
	}
	b.unsubs[topic] = len(b.subs)
}

// wanted returns the SUBs that no UNSUB took back.
func (b *batch) wanted() (subs []envelope) {
	for i, e := range b.subs {
		if i >= b.unsubs[*e.Topic] {
			subs = append(subs, e)
		}
	}
	return subs
}

// settle carries out the batch. It waits for the table if the topics change.
func (c *conn) settle() {
	defer func() { c.batch = batch{} }()
	if c.refused || !c.welcomed && c.batch.hello == nil || !c.subscribe() {
		return
	}
	for _, answer := range c.batch.answers {
		c.write(answer)
	}
	if c.batch.prompted && c.prompts.Allow() {
		c.Tick()
	}
}

// subscribe stores the batch's changes, and only then answers its SUBs. After HELLO or a
// new token it also starts the session's other topics. It reports false if it has refused
// the client.
func (c *conn) subscribe() bool {
	b, greeting := &c.batch, !c.welcomed
	if !greeting && !b.renewed && len(b.subs)+len(b.unsubs) == 0 {
		return true
	}
	subs, store := b.wanted(), c.change
	if greeting {
		store = c.claim
	}
	fresh := store(subs)
	if fresh == nil {
		return false
	}

	answered := make(map[string]bool, len(subs))
	for _, e := range subs {
		c.start(*e.Topic, fresh[*e.Topic], true)
		answered[*e.Topic] = true
	}
	if greeting || b.renewed {
		for _, name := range c.idleTopics() {
			if !answered[name] {
				c.start(name, false, greeting)
			}
		}
	}
	return !c.refused
}

// change stores the batch's SUBs and UNSUBs, and a user who has logged in. It returns the topics
// that have no past, or nil if it has refused the client.
func (c *conn) change(subs []envelope) (fresh map[string]bool) {
	if len(c.batch.subs)+len(c.batch.unsubs) > 0 {
		c.awaitCredit() // they are stored even if the connection ends first
	}
	if slices.ContainsFunc(subs, c.isNew) {
		c.atRisk.Store(true)
	}
	if len(subs) > 0 && !c.catchUp(subs, nil) {
		return nil
	}
	defer c.lock()()
	for name := range c.batch.unsubs {
		c.remove(name)
	}
	if fresh = c.addAll(subs, false); len(fresh) > 0 {
		c.atRisk.Store(true) // an UNSUB may have made room for it only now
	} else if len(c.batch.unsubs) == 0 && c.user == c.saved.user {
		return fresh
	}
	c.sessions.creditOf(c.user).charge(c.size, userRate)
	if err := c.save(); err != nil {
		c.refuse(wire.CloseTryAgain, err)
		return nil
	}
	c.atRisk.Store(false)
	return fresh
}

// catchUp readies the node to judge the positions, which may have been reached on another node.
func (c *conn) catchUp(subs []envelope, stored map[string]string) bool {
	logs, byLog := c.Logs.All(), make(map[*topics.Log][]backend.ID)
	add := func(topic, text string) {
		log := c.Logs.Of(topic)
		positions := byLog[log]
		if position := parsePosition(text); position != (backend.ID{}) {
			positions = append(positions, position)
		}
		byLog[log] = positions
	}
	add("", "") // a new session is named by the default log's head
	for _, e := range subs {
		add(*e.Topic, e.Position)
	}
	for topic, position := range stored {
		add(topic, position)
	}
	for log, positions := range byLog {
		if !c.awaitLog(log, positions...) {
			return false
		}
	}
	return slices.Equal(logs, c.Logs.All()) || c.catchUp(subs, stored) // catching up may bring word of a new log
}

// awaitLog reports false if it has refused the client.
func (c *conn) awaitLog(log *topics.Log, positions ...backend.ID) bool {
	result := make(chan error, 1)
	log.CatchUp(func(err error) { result <- err }, positions...)
	err := <-result
	if err != nil {
		c.refuse(wire.CloseTryAgain, err)
	}
	return err == nil
}
