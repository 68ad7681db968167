//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// watch starts what -pprof and -during ask for, and returns a function that waits for it.
func (b *bench) watch(ctx context.Context, c contender, p *process, r *record, d time.Duration) (finish func() error) {
	finishProfile, finishCommand := func() error { return nil }, func() error { return nil }
	if b.pprof != "" && c.server.isHermod() {
		finishProfile = b.startProfile(ctx, p, r, d)
	}
	if b.during != "" {
		finishCommand = b.startCommand(ctx, p, r, d)
	}
	return func() error { return errors.Join(finishProfile(), finishCommand()) }
}

// startProfile covers the next d if the profile is one that is recorded. Any other is a
// snapshot, which finish takes.
func (b *bench) startProfile(ctx context.Context, p *process, r *record, d time.Duration) (finish func() error) {
	path := "/admin/pprof/" + b.pprof
	name := strings.NewReplacer("/", "-", ":", "", " ", "-").Replace(fmt.Sprint(r.Row, " ", r.Side, " ", r.Round)) + "." + b.pprof
	if recorded := b.pprof == "profile" || b.pprof == "trace" || b.pprof == "mutex"; !recorded {
		return func() error { return b.save(ctx, p, path, name) }
	}
	saved := make(chan error, 1)
	go func() { saved <- b.save(ctx, p, fmt.Sprint(path, "?seconds=", max(1, int(d.Seconds()))), name) }()
	time.Sleep(50 * time.Millisecond) // for the request to leave, before the generator spins
	return func() error { return <-saved }
}

func (b *bench) save(ctx context.Context, p *process, path, name string) error {
	file, err := os.Create(filepath.Join(b.out, name))
	if err != nil {
		return err
	}
	defer file.Close()
	return b.get(ctx, p, path, file)
}

func (b *bench) startCommand(ctx context.Context, p *process, r *record, d time.Duration) (finish func() error) {
	command := exec.CommandContext(ctx, "sh", "-c", b.during) //nolint:gosec // the user's own command
	command.Env = append(os.Environ(), fmt.Sprint("PID=", p.pid()), "URL="+p.url(), "KEY="+secret,
		"SIDE="+r.Side, fmt.Sprint("DURATION=", d.Seconds()))
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	if err := command.Start(); err != nil {
		return func() error { return err }
	}
	return command.Wait
}
