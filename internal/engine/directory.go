package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// A directory is made with the first format. That of a standalone broker gets the second before
	// its first revocation or named log. So one that has the first is known, without opening it, to hold no revocation.
	firstFormat, directoryFormat = 1, 2

	markerName = "hermod.json"
	draftName  = markerName + ".new"
	lockName   = "hermod.lock"

	standaloneMode = "standalone"
	clusterMode    = "cluster"
)

// marker says whose a data directory is. The server cannot be left to find out: as a
// member of a cluster, it deletes the streams that it made when it was alone.
type marker struct {
	Format int    `json:"format"`
	Mode   string `json:"mode"`
	Node   string `json:"node,omitempty"`
}

func markerFor(config Config) marker {
	if config.clustered() {
		return marker{Format: firstFormat, Mode: clusterMode, Node: config.Node}
	}
	return marker{Format: firstFormat, Mode: standaloneMode}
}

// claim locks a data directory, which it first makes if need be. It changes nothing in one that it refuses.
//
// The lock is the operating system's, so it ends with the process, though Windows may take a moment after a kill.
// The file must stay: the lock belongs to the file and not to its name.
func claim(dir string, want marker) (*flock.Flock, error) {
	// Locking makes a file, so a look comes first.
	if _, err := inspect(dir, want); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockName))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("it cannot be locked: %w", err)
	} else if !locked {
		return nil, errors.New("it is locked by another process; each broker needs a directory of its own")
	}
	fresh, err := inspect(dir, want)
	if err == nil && fresh {
		// A mounted volume may be another user's. What is made in it is private either way.
		_ = os.Chmod(dir, 0o700) //nolint:gosec // it is a directory
		err = mark(dir, want)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// inspect fails unless the directory is fresh or has the wanted marker.
func inspect(dir string, want marker) (fresh bool, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == markerName }) {
		return false, checkMarker(filepath.Join(dir, markerName), want)
	}
	for _, e := range entries {
		// A crash during the first start leaves the lock and the draft.
		if !slices.Contains([]string{"lost+found", lockName, draftName}, e.Name()) {
			return false, fmt.Errorf("it is not empty and not Hermod's: it has %q and no %s", e.Name(), markerName)
		}
	}
	return true, nil
}

func checkMarker(path string, want marker) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// A newer format may give the other fields other types, and Unmarshal goes on past those.
	var have marker
	err = json.Unmarshal(text, &have)
	switch {
	case have.Format > directoryFormat:
		return fmt.Errorf("it is from a newer version of Hermod: its format is %d, and this release reads up to %d", have.Format, directoryFormat)
	case err != nil, have.Format < 1, have.Mode != standaloneMode && have.Mode != clusterMode:
		return fmt.Errorf("its %s is damaged, or is not Hermod's", markerName)
	case have.Mode == standaloneMode && want.Mode == clusterMode:
		return errors.New("it was made by a standalone broker and cannot join a cluster; give this node an empty directory")
	case have.Mode != want.Mode:
		return fmt.Errorf("it was made by the node %q of a cluster and cannot be used standalone, without --cluster", have.Node)
	case have.Node != want.Node:
		return fmt.Errorf("it was made by the node %q, and --node is %q", have.Node, want.Node)
	}
	return nil
}

// mayHoldRevocations is false only if the directory shows that it has none.
func mayHoldRevocations(dir string) bool {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return false
	}
	var have marker
	text, err := os.ReadFile(filepath.Join(dir, markerName))
	return !errors.Is(err, fs.ErrNotExist) && (json.Unmarshal(text, &have) != nil || have.Format != firstFormat)
}

func raiseMarker(config Config, format int) error {
	if mayHoldRevocations(config.Dir) {
		return nil
	}
	raised := markerFor(config)
	raised.Format = format
	if err := mark(config.Dir, raised); err != nil {
		return wire.Errorf(wire.NoStorage, "the data directory %s cannot be written to: %v", config.Dir, err)
	}
	return nil
}

// mark writes the marker so that a crash leaves all of it or none.
func mark(dir string, m marker) error {
	draft, err := os.OpenFile(filepath.Join(dir, draftName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(draft).Encode(m), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), filepath.Join(dir, markerName)); err != nil {
		return err
	}
	syncDirectory(dir)
	syncDirectory(filepath.Join(dir, ".."))
	return nil
}

// syncDirectory makes new names last, where the system and the permissions allow it.
func syncDirectory(dir string) {
	if file, err := os.Open(dir); err == nil {
		_ = file.Sync()
		file.Close()
	}
}
