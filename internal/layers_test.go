package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/hermod-broker/hermod"

// layers says what the source in a folder, and below it, may import of this module. The first
// folder that matches counts. An import that ends in a slash stands for all packages below it, and
// "." for the root. Every row may also import the packages below its own folder.
var layers = []struct{ folder, imports string }{
	{"cmd", "internal/cli"},
	{"internal/cli/load", "internal/util/"}, // it checks the broker with none of the broker's code
	{"internal/cli/express", ""},
	{"internal/cli", ". auth auth/ backend/link client internal/engine internal/socket internal/server/admin internal/server/origin internal/wire internal/util/"},
	{"internal/engine", "backend backend/jetstream backend/memory internal/data/ internal/wire internal/util/"},
	{".", "auth backend backend/memory internal/server internal/server/ internal/door/local internal/data/mirror internal/node internal/hub internal/wire internal/util/"},

	{"internal/server", "internal/data/window internal/pattern/topics auth backend internal/door internal/door/ internal/node internal/revocation internal/signals internal/hub internal/access internal/socket internal/wire"},
	{"internal/door/*", "backend internal/door internal/signals internal/pattern/ internal/hub internal/access internal/socket " + foundation},
	{"internal/door", "auth backend internal/node internal/pattern/ internal/hub internal/access internal/socket internal/wire"},
	{"internal/node", "auth backend backend/memory internal/signals internal/revocation internal/pattern/ internal/hub internal/access internal/wire internal/wire/"},
	{"internal/revocation", "backend internal/pattern/state internal/access internal/data/table internal/wire"},
	{"internal/pattern/calls", "backend internal/hub internal/pattern/topics " + foundation},
	{"internal/pattern/*", "backend internal/hub internal/signals " + foundation},
	{"internal/signals", "backend internal/wire/codec internal/util/"},
	{"internal/hub", "backend internal/access internal/data/dedupe internal/data/outbox internal/wire internal/util/"},
	{"internal/access", "auth internal/wire internal/util/"},
	{"internal/socket", "internal/data/outbox internal/wire internal/util/"},

	{"backend/*", "backend " + foundation},
	{"auth/*", "auth internal/util/"},
	{"client", "internal/data/mirror internal/wire internal/util/"},
	{"internal/data/*", "backend internal/data/changes internal/data/dedupe internal/data/verdict internal/wire internal/wire/codec internal/util/"},
	{"internal/wire", "backend internal/wire"},
	{"backend", ""},
	{"auth", ""},
	{"internal/util/pemfile", "internal/util/textfile"},
	{"internal/util/*", ""},

	{"bench", "internal/cli/load internal/socket/uring internal/data/window/arena"},
	{"internal/dev", ". backend backend/ internal/engine internal/socket"},
	{"chaos", ""},
	{"soak", ""},
}

const foundation = "internal/data/ internal/wire internal/wire/ internal/util/"

// layerOf returns the row of a package's folder, with any star filled in.
func layerOf(dir string) (folder string, imports []string, found bool) {
	for _, layer := range layers {
		depth := strings.Count(layer.folder, "/") + 1
		segments := strings.Split(dir, "/")
		folder = path.Join(segments[:min(depth, len(segments))]...)
		if matches, _ := path.Match(layer.folder, folder); matches {
			return folder, strings.Fields(layer.imports), true
		}
	}
	return "", nil, false
}

// eachSource visits the Go files below dir that are not tests, for every operating system.
func eachSource(t *testing.T, dir string, visit func(name string, source []byte)) {
	root, visited := os.DirFS(".."), 0
	err := fs.WalkDir(root, dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "node_modules", "testdata"}, entry.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		visit(name, source)
		visited++
		return err
	})
	if err != nil || visited == 0 {
		t.Fatalf("%d files in %s: %v", visited, dir, err)
	}
}

func TestImportsPointDownTheLayers(t *testing.T) {
	eachSource(t, ".", func(name string, source []byte) {
		folder, allowed, found := layerOf(path.Dir(name))
		if !found {
			t.Errorf("%s is in no layer", name)
			return
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			imported := path.Join(".", rest)
			covers := func(a string) bool {
				return a == imported || strings.HasSuffix(a, "/") && strings.HasPrefix(imported, a)
			}
			switch {
			case ours && !slices.ContainsFunc(allowed, covers) && (folder == "backend" || folder == "internal/door" || !covers(folder+"/")):
				t.Errorf("%s may not import %s", name, imported)
			case rest == "net/http" && regexp.MustCompile(`^internal/(node|revocation|pattern|signals|hub|access|data|wire)`).MatchString(folder):
				t.Errorf("%s lies below the doors, and may know no HTTP", name)
			}
		}
	})
}

func TestTheHubIsSmallAndNamesNoPatternAndNoDoor(t *testing.T) {
	const mostLines = 2000
	words := regexp.MustCompile(`[A-Z]?[a-z]+`)
	foreign := regexp.MustCompile(`(?i)^(pub|sub|bus|buses|feed|window|push|pull|puller|job|queue|worker|lease|ack|` +
		`state|presence|member|link|edge|upstream|mats|matssocket|sse)s?$`)
	lines := 0
	eachSource(t, "internal/hub", func(name string, source []byte) {
		for line := range strings.Lines(strings.ReplaceAll(string(source), ".PushBack(", "(")) {
			lines++
			if i := slices.IndexFunc(words.FindAllString(line, -1), foreign.MatchString); i >= 0 {
				t.Errorf("%s has a word of a pattern or a door: %s", name, strings.TrimSpace(line))
			}
		}
	})
	if lines >= mostLines {
		t.Errorf("the hub has %d lines, and is to stay under %d", lines, mostLines)
	}
}
