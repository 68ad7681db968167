//go:build unix

package doctest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var scriptElement = regexp.MustCompile(`(?s)<script(?: src="([^"]+)")?[^>]*>(.*?)</script>`)

// runScript runs JavaScript to its last line, and leaves it running.
func (term *terminal) runScript(b block) error {
	term.installPackages()
	if b.language == "html" {
		var scripts string
		for _, element := range scriptElement.FindAllStringSubmatch(b.text, -1) {
			if element[1] != "" {
				scripts += fmt.Sprintf("await loadScript(%q)\n", element[1])
			}
			scripts += element[2] + "\n"
		}
		b.text = scripts
	}
	if !strings.Contains(b.text, "import ") { // it is for a page
		b.text = "await loadScript(process.env.HERMOD_URL + '/js/client.js')\n" + b.text
	}
	const end = "the script reached its end"
	if err := term.write("block.mjs", fmt.Sprintf("%s;console.log(%q)", b.code(), end)); err != nil {
		return err
	}
	page, err := filepath.Abs("testdata/page.mjs")
	must(term.t, err)
	term.env = append(term.env, "PAGE="+page)
	p, err := term.start(command{line: `node --no-warnings --experimental-websocket --experimental-eventsource --import "$PAGE" block.mjs`})
	if err != nil {
		return err
	}
	return term.awaitLines(p, []string{end})
}

// installPackages stands in for npm install.
func (term *terminal) installPackages() {
	t := term.t
	checkout, err := filepath.Abs(root)
	must(t, err)
	_, noNode := exec.LookPath("node")
	if _, noPackages := os.Stat(filepath.Join(checkout, "node_modules/jose")); noNode != nil || noPackages != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("JavaScript blocks need Node, and npm ci")
		}
		t.Skip("JavaScript blocks need Node, and npm ci")
	}
	for name, path := range map[string]string{"@hermod-broker/client": "js", "jose": "node_modules/jose", "react": "node_modules/react", "ws": "node_modules/ws"} {
		link := filepath.Join(term.dir, "node_modules", name)
		must(t, os.MkdirAll(filepath.Dir(link), 0o700))
		if err := os.Symlink(filepath.Join(checkout, path), link); !os.IsExist(err) {
			must(t, err)
		}
	}
}
