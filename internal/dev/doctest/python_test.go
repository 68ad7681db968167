//go:build unix

package doctest

import (
	"os"
	"path/filepath"
	"strings"
)

// runPython runs a block to its last line. One that ends in a worker's main loop is left running.
func (term *terminal) runPython(b block) error {
	t := term.t
	python, err := filepath.Abs(filepath.Join(root, "bin/venv/bin/python"))
	must(t, err)
	if _, err := os.Stat(python); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("Python blocks need make python")
		}
		t.Skip("Python blocks need make python")
	}
	runner, err := filepath.Abs("testdata/run_block.py")
	must(t, err)
	if err := term.write("block.py", b.code()); err != nil {
		return err
	}
	term.env = append(term.env, "PYTHON="+python, "RUN_BLOCK="+runner)
	line := `"$PYTHON" -u "$RUN_BLOCK" block.py`
	if !strings.HasSuffix(strings.TrimSpace(b.code()), ".run()") {
		return term.enter(command{line: line})
	}
	p, err := term.start(command{line: line + " &"})
	if err != nil {
		return err
	}
	return term.awaitLines(p, []string{"the block has started"}) // before a later block replaces its file
}
