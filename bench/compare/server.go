//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// server is a program that can be measured.
type server struct {
	name string
	// program is a path. If there is install, it starts in a directory of ./bin that
	// install fills.
	program   string
	install   func(ctx context.Context, dir string) *exec.Cmd
	configure func(site) setup
}

// site is where one run's server listens, on loopback.
type site struct {
	port int
	tls  bool
}

func (s site) address() string { return fmt.Sprint("127.0.0.1:", s.port) }

func (s site) url() string {
	if s.tls {
		return "https://" + s.address()
	}
	return "http://" + s.address()
}

// setup is how a server is started, in an empty directory that also gets certFile and keyFile.
type setup struct {
	args, env []string
	files     map[string]string
}

func goInstall(module string) func(context.Context, string) *exec.Cmd {
	return func(ctx context.Context, dir string) *exec.Cmd {
		install := exec.CommandContext(ctx, "go", "install", module) //nolint:gosec // the modules are fixed
		install.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		return install
	}
}

// provide installs the server if need be, and makes its program's path absolute.
func (s *server) provide(ctx context.Context) (err error) {
	if s.install != nil {
		name, _, _ := strings.Cut(s.program, "/")
		dir, err := filepath.Abs(filepath.Join("bin", name))
		if err != nil {
			return err
		}
		install := s.install(ctx, dir)
		s.program, s.install = filepath.Join("bin", s.program), nil
		if _, err := os.Stat(s.program); err != nil {
			log.Printf("installing bin/%s", name)
			install.Stdout, install.Stderr = os.Stderr, os.Stderr
			if err := install.Run(); err != nil {
				return fmt.Errorf("installing %s: %w", name, err)
			}
		}
	}
	if s.program, err = filepath.Abs(s.program); err == nil {
		_, err = os.Stat(s.program)
	}
	return err
}
