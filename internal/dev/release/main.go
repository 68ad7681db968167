// Release writes the files of a release: an archive for each platform, the npm
// tarball, the Python wheel and their checksums. "make dist" runs it from the repository's root.
// The same commit and tools give the same bytes.
//
// To make a release:
//
//  1. Set the number in package.json, js/package.json, python/pyproject.toml and internal/util/instance/instance.go.
//     make test fails if they differ.
//  2. Commit, and tag the commit v and that number. make dist refuses a tag with another number.
//  3. Run make dist, which needs git, npm and Python, and publish what it leaves in dist/.
//
// Each archive has the binary, the README, the licence, and the licences of the libraries in the binary. make dist
// PLATFORMS='linux/arm64 freebsd/amd64' chooses other platforms.
//
// The program and both packages share one number. Away from a tag, make dist gives v1.0.0+dev.COMMIT, and go
// build gives Go's pseudo-version. Uncommitted changes add "dirty" to either.
package main

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	out := flag.String("out", "dist", "the directory to write to")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*out, flag.Args()); err != nil {
		log.Fatal("release: ", err)
	}
}

func run(out string, platforms []string) error {
	source, err := identify(".")
	if err != nil {
		return err
	}
	if out, err = filepath.Abs(out); err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	fmt.Println("hermod", source.version)
	tarball, err := source.packClient(out)
	if err != nil {
		return err
	}
	wheel, err := source.packWheel(out)
	if err != nil {
		return err
	}
	names := []string{tarball, wheel}
	for _, platform := range platforms {
		name, err := source.packProgram(out, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		fmt.Println(name)
		names = append(names, name)
	}
	return writeChecksums(out, names)
}

// packClient writes the npm tarball into out, and returns its name.
func (s source) packClient(out string) (string, error) {
	return output(filepath.Join(s.root, "js"), nil, "npm", "pack", "--loglevel=error", "--foreground-scripts=false", "--pack-destination", out)
}

// packWheel writes the Python client's wheel into out, and returns its name. It needs "make python".
func (s source) packWheel(out string) (string, error) {
	env := []string{fmt.Sprint("SOURCE_DATE_EPOCH=", s.date.Unix())}
	_, err := output(s.root, env, "bin/venv/bin/python", "-m", "pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", out, "./python")
	return "hermod_broker-" + s.number + "-py3-none-any.whl", err
}

// writeChecksums writes the file that "sha256sum -c" reads.
func writeChecksums(out string, names []string) error {
	var sums []byte
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(out, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
	}
	return publish(filepath.Join(out, "SHA256SUMS"), sums)
}

func publish(path string, content []byte) error {
	return os.WriteFile(path, content, 0o644) //nolint:gosec // these files are for everyone
}

// output runs a tool in dir, with env added to the environment.
func output(dir string, env []string, tool string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(tool, args...) //nolint:gosec // the callers name the tools
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", tool, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(stdout)), nil
}
