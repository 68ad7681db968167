package topics

import (
	"time"

	"github.com/hermod-broker/hermod/backend"
)

// notesTopic has the MatsSocket sessions of brokers from before the table, and is only read.
// Its control character keeps clients from naming it.
const notesTopic = "\x01notes"

// NoteReader is shown the notes of all nodes in log order, whatever the window keeps.
// Its calls do not overlap, must not block, and must not call the log.
type NoteReader interface {
	// Note gets a note that was written age ago, and must not keep m.
	Note(m *backend.Message, age time.Duration)
	// Gap says that notes may have been missed.
	Gap()
}

func (l *Log) showGap() {
	if l.config.Notes != nil {
		l.config.Notes.Gap()
	}
}
