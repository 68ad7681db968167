package cli

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/hermod-broker/hermod/internal/cli/listen"
)

// announce tells where the broker is and what to try next.
func announce(stdout io.Writer, log *slog.Logger, listeners []*listen.Listener, s settings) {
	var text strings.Builder
	for _, l := range listeners {
		address := l.Addr().String()
		log.Info("listening", "address", address)
		switch {
		case l.Exposed && s.options.Open:
			log.Warn("open to the network with no tokens: whoever reaches this address can send and receive", "address", address)
		case l.Exposed && s.local:
			log.Warn("with no key, only links are served beyond this machine; for other clients, give --jwt-secret or --open", "address", address)
		}
		if l.SelfSigned {
			log.Warn("no cert and key were given, so the certificate is a self-signed one for localhost", "address", address)
		}
		// Scripts written for Mercury wait for these very words.
		fmt.Fprintln(&text, "Web application available at", cmp.Or(l.SocketPath, l.URL))
	}

	first, curl := listeners[0], "curl"
	switch console := s.options.Console && first.SocketPath == ""; {
	case console && s.madeAdminKey != "":
		fmt.Fprintf(&text, "Console: %s/#key=%s\n", first.URL, s.madeAdminKey)
	case console:
		fmt.Fprintf(&text, "Console: %s/\n", first.URL)
	case s.madeAdminKey != "":
		fmt.Fprintln(&text, "Admin key:", s.madeAdminKey)
	}
	s.jobs.announce(&text)
	if first.SelfSigned {
		curl += " -k"
	}
	if first.SocketPath != "" {
		curl += " --unix-socket " + shellWord(first.SocketPath)
	}
	if s.tokenHint != "" {
		fmt.Fprintf(&text, "\n%s\n", s.tokenHint)
		curl += ` -H "Authorization: Bearer $TOKEN"`
	}
	fmt.Fprintf(stdout, `%s
Subscribe in one terminal, then publish from another:
  %s -N -H 'Accept: text/event-stream' %s
  %[2]s -d 'Hello, World' %[4]s
`, &text, curl, shellWord(first.URL+"/sub/news"), shellWord(first.URL+"/pub/news"))
}

// hint says how to get a token that the broker would accept for /sub/news and /pub/news. It never shows the secret.
func (f *tokenFlags) hint() string {
	if !f.hasKey() {
		return ""
	}
	if f.JWTSecret == "" {
		return "Clients need a token. In each terminal, set TOKEN to one that grants /sub/news and /pub/news."
	}
	command := []string{"hermod token --allow /sub/news --allow /pub/news"}
	for _, flag := range []struct {
		name  string
		value filled
	}{{"--jwt-issuer", f.JWTIssuer}, {"--jwt-audience", f.JWTAudience}, {"--jwt-claim", f.JWTClaim}} {
		if flag.value != "" {
			command = append(command, flag.name, shellWord(string(flag.value)))
		}
	}
	return "Clients need a token. Make one in each terminal, with the secret in HERMOD_JWT_SECRET:\n" +
		"  TOKEN=$(" + strings.Join(command, " ") + ")"
}

// shellWord quotes text if a shell would otherwise change it.
func shellWord(text string) string {
	if !strings.ContainsAny(text, " \t\n\"'`\\$&|;<>()[]{}*?!#~") {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
