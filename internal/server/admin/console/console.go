// Package console serves the broker's own page: a playground for its patterns, and
// a view of its admin API. The page is static, and holds nothing secret.
//
// The files in static are embedded as they are, with no build step. "make test-js" checks
// their types, and runs the tests in test, which drive the page in Chromium.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

//go:embed static
var static embed.FS

// policy lets the page load and call nothing but the broker. With Trusted Types on
// and no policy to make them, no script of the page can turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// assetTypes stands in for package mime, which asks the system: some Windows
// machines call a script text/plain, and browsers then refuse it.
var assetTypes = map[string]string{
	".css": "text/css; charset=utf-8",
	".js":  "text/javascript; charset=utf-8",
	".svg": "image/svg+xml",
}

// Serve answers a GET or HEAD of the page, at "/", or of one of its files, under
// "/console/". For any other request it writes nothing and returns false.
func Serve(w http.ResponseWriter, r *http.Request, path string) bool {
	name, contentType := resolve(path)
	if contentType == "" || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return false
	}
	content, err := static.ReadFile("static/" + name)
	if err != nil {
		return false
	}
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return true
}

// resolve gives the file that path would name, or no type if it can name none.
func resolve(path string) (name, contentType string) {
	if path == "/" {
		return "index.html", "text/html; charset=utf-8"
	}
	if name, ok := strings.CutPrefix(path, "/console/"); ok {
		return name, assetTypes[filepath.Ext(name)]
	}
	return "", ""
}
