package console_test

import (
	"bytes"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hermod-broker/hermod/internal/server/admin/console"
)

func serve(t *testing.T, method, path, etag string) (*httptest.ResponseRecorder, bool) {
	t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, "/", nil)
	r.Header.Set("If-None-Match", etag)
	return w, console.Serve(w, r, path)
}

func TestEveryFileIsServedUnderThePolicy(t *testing.T) {
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	static := os.DirFS("static")
	top, _ := fs.Glob(static, "*.*")
	below, _ := fs.Glob(static, "*/*")
	if len(top) == 0 || len(below) == 0 {
		t.Fatalf("found only %q and %q", top, below)
	}
	for _, file := range append(top, below...) {
		path := "/console/" + file
		if file == "index.html" {
			path = "/"
		}
		want, err := fs.ReadFile(static, file)
		if err != nil {
			t.Fatal(err)
		}
		w, ok := serve(t, http.MethodGet, path, "")
		if !ok || !bytes.Equal(w.Body.Bytes(), want) {
			t.Errorf("%s is not served as it is on disk", path)
		}
		if got, _, _ := strings.Cut(w.Header().Get("Content-Type"), ";"); got != types[filepath.Ext(file)] {
			t.Errorf("%s has the type %q", path, got)
		}
		policy := w.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
	}
}

func TestAFileIsSentAgainOnlyIfItDiffers(t *testing.T) {
	page, _ := serve(t, http.MethodHead, "/", "")
	etag := page.Header().Get("ETag")
	if w, _ := serve(t, http.MethodGet, "/", etag); w.Code != http.StatusNotModified {
		t.Errorf("with its own ETag the page got %d", w.Code)
	}
	if w, _ := serve(t, http.MethodGet, "/console/icon.svg", etag); w.Code != http.StatusOK {
		t.Errorf("with the page's ETag the icon got %d", w.Code)
	}
}

func TestOtherRequestsAreLeftUntouched(t *testing.T) {
	for _, request := range []string{
		"POST /",
		"DELETE /console/main.js",
		"GET /main.js",
		"GET /console",
		"GET /console/",
		"GET /console/index.html", // its relative URLs would be wrong from here
		"GET /console/missing.js",
		"GET /console//main.js",
		"GET /console/../static/main.js",
	} {
		method, path, _ := strings.Cut(request, " ")
		if w, ok := serve(t, method, path, ""); ok || w.Body.Len() > 0 || len(w.Header()) > 0 {
			t.Errorf("%s was answered", request)
		}
	}
}
