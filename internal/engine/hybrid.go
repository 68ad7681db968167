package engine

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
)

// Hybrid returns a back end that keeps its log in memory and its jobs and values in a data directory.
// Unless the directory holds data, it neither touches it nor starts a server before the first
// write. Once started, it is ready whatever becomes of the directory.
func Hybrid(dir string, log *slog.Logger) backend.Backend {
	messages := memory.New()
	return &hybrid{
		Log: messages, NamedLogs: messages.(backend.NamedLogs), Signals: messages.(backend.Signals),
		messages: messages, disk: newDisk(Config{Dir: dir, Logger: log}),
	}
}

type hybrid struct {
	backend.Log
	backend.NamedLogs
	backend.Signals
	*disk
	messages backend.Backend
}

func (h *hybrid) Start(node backend.Node) error {
	if err := h.start(node); err != nil {
		return err
	}
	return h.messages.Start(node)
}

func (h *hybrid) MaxMessage() int { return h.messages.MaxMessage() }

func (h *hybrid) Ready() error { return h.messages.Ready() }

func (h *hybrid) Close() error { return errors.Join(h.stop(), h.messages.Close()) }

// IdleSiblings returns the data directories beside dir that no broker has open.
func IdleSiblings(dir string) (idle []string) {
	parent := filepath.Dir(dir)
	entries, _ := os.ReadDir(parent) // as a rule there is none
	for _, entry := range entries {
		sibling := filepath.Join(parent, entry.Name())
		if sibling != dir && holdsData(sibling) && !isLocked(sibling) {
			idle = append(idle, sibling)
		}
	}
	return idle
}

func holdsData(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, markerName))
	return err == nil
}

func isLocked(dir string) bool {
	lock := flock.New(filepath.Join(dir, lockName), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}
