//go:build unix

// Package doctest tests the manual: it runs the fenced blocks of README.md and
// docs/*.md against the real program, and follows their links.
package doctest

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

const root = "../../.."

const guide = `Each fenced block is tested by its language, in an empty directory and on free ports:

  sh, console  Each command must succeed, and print the lines that a console block shows, in order.
               "…" is any text, and ids and times may differ. A broker runs on port 3000 unless the block starts one.
  js, html     Runs in Node, and must neither throw nor log an error.
  python       Runs, and must neither raise nor log an error. If it awaits outside a function, "broker" is a connected client.
  jsx          Its default export is rendered, as testdata/react.mjs says.
  go           Is compiled beside testdata/surroundings.go. A whole program is run.
  → and ←      Is played on a socket to /multi.
  perl, json   Is read as mercury.conf, or parsed.
  text         Is the output of the last "given".

Comments on the lines above a block, which readers do not see, say the rest:

  <!-- test: skip REASON -->            Do not run it. Its hermod flags and make targets are still checked.
  <!-- test: skip ` + "`START`" + ` REASON -->    Leave out the commands that start so.
  <!-- test: continue -->               Go on where the block before it left off.
  <!-- test: given COMMANDS -->         Run these shell commands first. "then" runs them afterwards.
  <!-- test: before CODE -->            Put these lines before the block's own. "after" puts them behind.
  <!-- test: prints LINE -->            Something must print this line.`

func TestMain(m *testing.M) { binary.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readPages(t *testing.T, patterns ...string) (pages []*page) {
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		must(t, err)
		if paths == nil {
			t.Fatalf("no page matches %s", pattern)
		}
		for _, path := range paths {
			p, err := readPage(path)
			if err != nil {
				t.Fatalf("%v\n\n%s", err, guide)
			}
			pages = append(pages, p)
		}
	}
	return pages
}

func allPages(t *testing.T) []*page {
	return readPages(t, "*.md", "docs/*.md", "examples/README.md", "examples/team/README.md", "js/README.md", "python/README.md")
}

// eachStory plays the stories of the pages a few at a time, since they mostly wait.
func eachStory(t *testing.T, pages []*page, judge func(*testing.T, block, error)) {
	var running sync.WaitGroup
	turns := make(chan struct{}, 4)
	for _, p := range pages {
		for _, story := range p.stories() {
			turns <- struct{}{}
			running.Go(func() {
				defer func() { <-turns }()
				t.Run(filepath.Base(story[0].place), func(t *testing.T) { judge(t, story[0], play(t, story)) })
			})
		}
	}
	running.Wait()
}

func TestBlocks(t *testing.T) {
	eachStory(t, readPages(t, "README.md", "docs/*.md"), func(t *testing.T, first block, err error) {
		if err != nil {
			t.Errorf("%s: %v", first.place, err)
		}
	})
	if t.Failed() {
		t.Log(guide)
	}
}

func TestLinks(t *testing.T) {
	for _, p := range allPages(t) {
		for _, link := range p.links {
			if err := p.follow(link); err != nil {
				t.Errorf("%s: %v", p.name, err)
			}
		}
	}
}

func TestCommandsThatAreOnlyNamed(t *testing.T) {
	known := learnVocabulary(t)
	for _, p := range allPages(t) {
		for _, line := range p.mentions() {
			if err := known.check(line); err != nil {
				t.Errorf("%s: %s: %v", p.name, line, err)
			}
		}
	}
}

// Each block of faults.md has one fault, and is headed by the error that it must cause.
func TestFaultsAreFound(t *testing.T) {
	pages := readPages(t, "internal/dev/doctest/testdata/faults.md")
	eachStory(t, pages, func(t *testing.T, first block, err error) {
		if err == nil || !strings.Contains(err.Error(), first.heading) {
			t.Errorf("%s: got %v, want %q", first.place, err, first.heading)
		}
	})
	p, known := pages[0], learnVocabulary(t)
	found := errors.Join(p.follow("gone.md"), p.follow("#gone"), known.check("make gone"), known.check("hermod gone"), known.check("A=b hermod send -c 1"))
	if want := 5; found == nil || strings.Count(found.Error(), "there is no") != want {
		t.Errorf("want %d errors, got: %v", want, found)
	}
	if !slices.Equal(p.links, []string{"#in-a-table"}) || !slices.Contains(p.mentions(), "make gone") {
		t.Errorf("links %q, mentions %q", p.links, p.mentions())
	}
}
