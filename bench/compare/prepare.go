//go:build linux

package main

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// prepare returns a line that describes the hardware and the versions.
func (b *bench) prepare(ctx context.Context, rows []row) (setting string, err error) {
	cores, err := usableCores()
	if err != nil {
		return "", err
	}
	b.generatorCore, b.serverCores = cores[1], []int{cores[0], cores[min(2, len(cores)-1)]}
	if ceiling.program, err = os.Executable(); err != nil {
		return "", err
	}
	keeper.program = ceiling.program
	for _, r := range rows {
		if err := r.subject.scenario.Check(); err != nil && r.subject.room == nil && r.subject.http == nil {
			return "", fmt.Errorf("%s: %w", r.name, err)
		}
		if err := errors.Join(r.subject.server.provide(ctx), r.reference.server.provide(ctx)); err != nil {
			return "", err
		}
	}
	b.identity = newIdentity()
	peers := fmt.Sprintf("Bun %s, NATS %s, Centrifugo %s", bunVersion, natsVersion, centrifugoVersion)
	if baseline.program != "" {
		peers = "Baseline " + describeBuild(baseline.program)
	}
	return fmt.Sprintf("%s. Hermod %s. %s. Rounds: %d of %v.", describeMachine(), describeBuild(hermod.program), peers, b.rounds, b.duration),
		pinTo(b.generatorCore)
}

func describeBuild(program string) string {
	build, err := buildinfo.ReadFile(program)
	if err != nil {
		return filepath.Base(program)
	}
	return build.Main.Version + ", " + build.GoVersion
}
