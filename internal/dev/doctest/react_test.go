//go:build unix

package doctest

import "path/filepath"

// runReact renders the default export of a JSX block, and leaves it running.
func (term *terminal) runReact(b block) error {
	term.installPackages()
	if err := term.write("block.jsx", b.code()); err != nil {
		return err
	}
	renderer, err := filepath.Abs("testdata/react.mjs")
	must(term.t, err)
	term.env = append(term.env, "RENDERER="+renderer)
	p, err := term.start(command{line: `node --no-warnings --experimental-websocket "$RENDERER"`})
	if err != nil {
		return err
	}
	return term.awaitLines(p, []string{"the block is rendered"})
}
