package cli

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	gojwt "github.com/golang-jwt/jwt/v5"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

// Every secret in these tests has hush in each of its parts, and no output may.
const (
	hush       = "hush"
	testSecret = "hush-0123456789-hush-0123456789-hush"
)

func mint(t *testing.T, flags string) string {
	t.Helper()
	status, stdout, stderr := commandLine("HERMOD_JWT_SECRET=" + testSecret + " token " + flags).Run(t)
	token, ended := strings.CutSuffix(stdout, "\n")
	if status != 0 || stderr != "" || !ended || strings.ContainsAny(token, " \n") {
		t.Fatalf("hermod token %s: status %d, output %q, errors %q", flags, status, stdout, stderr)
	}
	return token
}

func wantNone(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			t.Errorf("%q shows in:\n%s", secret, text)
		}
	}
}

func TestTokenHasTheClaimsAskedFor(t *testing.T) {
	t.Parallel()
	before := time.Now()
	token := mint(t, "--allow /sub/a,b --allow /pub/c,/bus --sub leela --ttl 90s --jwt-issuer app --jwt-audience hermod")
	claims := gojwt.MapClaims{}
	_, err := gojwt.ParseWithClaims(token, claims, func(*gojwt.Token) (any, error) { return []byte(testSecret), nil })
	must(t, err)
	expires, err := claims.GetExpirationTime()
	must(t, err)
	if expires.Before(before.Add(90*time.Second)) || expires.After(time.Now().Add(91*time.Second)) {
		t.Errorf("a token for 90s from %v expires at %v", before, expires)
	}
	issued, err := claims.GetIssuedAt()
	must(t, err)
	if issued.Unix() < before.Unix() || issued.After(time.Now()) {
		t.Errorf("a token from %v was issued at %v", before, issued)
	}
	delete(claims, "exp")
	delete(claims, "iat")
	if got, want := fmt.Sprint(claims), "map[allow:[/sub/a,b /pub/c /bus] aud:hermod iss:app sub:leela]"; got != want {
		t.Errorf("claims %s, want %s", got, want)
	}
}

func TestHintsOfABrokerWithAKeyHaveATokenThatItAccepts(t *testing.T) {
	t.Parallel()
	broker := binary.Start(t, "--jwt-secret", testSecret, "--jwt-issuer", "app", "--jwt-audience", "hermod", "--jwt-claim", "paths")
	const flags = "--allow /sub/news --allow /pub/news --jwt-issuer app --jwt-audience hermod --jwt-claim paths"
	wantContains(t, broker.Stdout(), "TOKEN=$(hermod token "+flags+")\n",
		`curl -H "Authorization: Bearer $TOKEN" -N `, `curl -H "Authorization: Bearer $TOKEN" -d `)
	wantNone(t, broker.Stdout(), hush)
	newPeer(t, broker.URL, nil).wantStatus(http.MethodPost, "/pub/news?token="+mint(t, flags), "", http.StatusOK)
}

func TestKeysCombineAndGuardTheBroker(t *testing.T) {
	t.Parallel()
	signed := func(key ed25519.PrivateKey) string {
		claims := gojwt.MapClaims{"exp": time.Now().Add(time.Hour).Unix(), "allow": []string{"/pub"}, "iss": "app", "aud": "hermod"}
		token, err := gojwt.NewWithClaims(gojwt.SigningMethodEdDSA, claims).SignedString(key)
		must(t, err)
		return token
	}
	inFile, fileKey, _ := ed25519.GenerateKey(nil)
	inSet, setKey, _ := ed25519.GenerateKey(nil)
	_, otherKey, _ := ed25519.GenerateKey(nil)
	der, err := x509.MarshalPKIXPublicKey(inFile)
	must(t, err)
	set := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(inSet))
	}))
	t.Cleanup(set.Close)

	command := commandLine("HERMOD_JWKS=" + set.URL + " HERMOD_PUBLIC=/pub/open,/pub/ajar/ broker -l http://127.0.0.1:0" +
		" --jwt-key key.pem --jwt-issuer app --jwt-audience hermod --jwt-secret " + testSecret)
	command.Dir = writeFiles(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})))
	broker := command.Start(t)
	broker.AwaitLog(`a trailing slash is literal; a path without it covers all below" setting=--public path=/pub/ajar/`)

	p, ours := newPeer(t, broker.URL, nil), " --jwt-issuer app --jwt-audience hermod"
	for path, want := range map[string]int{
		"/pub/open/door":                                                http.StatusOK,
		"/pub/ajar/door":                                                http.StatusUnauthorized,
		"/pub/a":                                                        http.StatusUnauthorized,
		"/pub/a?token=" + signed(fileKey):                               http.StatusOK,
		"/pub/b?token=" + signed(setKey):                                http.StatusOK,
		"/pub/c?token=" + signed(otherKey):                              http.StatusUnauthorized,
		"/pub/d?token=" + mint(t, "--allow /pub/d"+ours):                http.StatusOK,
		"/pub/e?token=" + mint(t, "--allow /pub/d"+ours):                http.StatusForbidden,
		"/pub/f?token=" + mint(t, "--allow /pub --jwt-issuer app"):      http.StatusUnauthorized,
		"/pub/g?token=" + mint(t, "--allow /pub --jwt-audience hermod"): http.StatusUnauthorized,
	} {
		p.wantStatus(http.MethodPost, path, "", want)
	}
}

func TestAccessMistakesAreNamedWithoutSecrets(t *testing.T) {
	t.Parallel()
	const notShown = "may be part of a secret"
	dir := writeFiles(t, "empty.pem", "", "private.pem", "-----BEGIN PRIVATE KEY-----\nhush\n-----END PRIVATE KEY-----\n")
	// S is a good secret, and ~ is a space within a word.
	for line, want := range map[string]string{
		"broker --jwt-secret hush":                                      "--jwt-secret: the secret is too short",
		"broker --jwt-secret=":                                          "--jwt-secret: the secret is too short",
		"broker --jwt-secret S\xff":                                     "--jwt-secret: the value is not UTF-8",
		"HERMOD_JWT_SECRET=hush broker":                                 "HERMOD_JWT_SECRET: the secret is too short",
		"broker --jwt-secret S hush":                                    notShown,
		"broker --jwt-secret S -hush=":                                  notShown,
		"broker --jwt-secret S -- hush":                                 notShown,
		"broker --admin-key S hush2 hush3":                              notShown,
		"broker --admin-key= hush":                                      "too short",
		"broker --admin-key -hush":                                      "--admin-key needs a value",
		"broker --admin-key~hush":                                       notShown,
		"broker -admin-key:hush":                                        notShown,
		"broker --jwt-secretS":                                          notShown,
		"broker HERMOD_JWT_SECRET=S":                                    notShown,
		"broker admin-key hush":                                         "unexpected argument admin-key",
		"HERMOD_JWT_SECRET=S broker S":                                  "unexpected argument [hidden]",
		"HERMOD_JWT_SECRET=S broker --jwt-key S":                        "--jwt-key: open [hidden]",
		"HERMOD_ADMIN_KEY=S broker --ping S":                            `--ping: "[hidden]" is not`,
		"--jwt-secret S broker":                                         "unknown flag --jwt-secret",
		"broker~--jwt-secret~S":                                         notShown,
		"--jwt-secretS broker":                                          notShown,
		"broker --jwt-secret S --jwt-key S":                             "--jwt-key: open [hidden]",
		"broker --jwt-secret S --nonsense":                              "unknown flag --nonsense",
		"brokr --jwt-secret=S":                                          "brokr",
		"version --admin-key=hush":                                      "unknown flag --admin-key",
		"broker --jwt-secert S":                                         "unknown flag --jwt-secert",
		"broker --jwt-secert=S":                                         "unknown flag --jwt-secert",
		"broker --jwt-secret S --pubic /sub":                            "unknown flag --pubic",
		"broker --jwt-secret S -p stray":                                "argument 5 is a stray word",
		"broker --jwt-key missing.pem":                                  "missing.pem",
		"broker --jwt-key empty.pem":                                    "empty.pem: no key in PEM",
		"broker --jwt-key private.pem":                                  "private.pem: the key is a private one",
		"broker --jwt-key=-----BEGIN~hush":                              "name of a file",
		"broker --admin-key hush-0123456789":                            "--admin-key: it is too short: give 16",
		"broker --admin-key=":                                           "--admin-key: it is too short",
		"broker --link-secret hush-0123456789-hush-0123456789":          "--link-secret: it is too short: give 32",
		"broker --open --jwt-secret S":                                  "--open (HERMOD_OPEN) lets everyone in",
		"HERMOD_OPEN=1 broker --jwks http://127.0.0.1:1":                "--open (HERMOD_OPEN) lets everyone in",
		"broker --jwks http://user:hush@127.0.0.1:1":                    "--jwks needs --jwt-issuer or --jwt-audience",
		"broker --jwks=":                                                "--jwks: the value is empty",
		"broker --jwt-issuer a --jwks ftp://user:hush@127.0.0.1/?hush":  "--jwks: the JWKS address is not a URL",
		"broker --jwt-issuer a --jwks http://user:hush@127.0.0.1:hush/": "--jwks: the JWKS address is not a URL",
		"broker --jwt-secret S --jwt-audience=":                         "--jwt-audience: the value is empty",
		"broker --jwt-issuer app":                                       "--jwt-issuer needs --jwt-secret",
		"broker --jwt-audience app":                                     "--jwt-audience needs --jwt-secret",
		"broker --public /sub":                                          "--public needs --jwt-secret",
		"broker --jwt-secret S --public sub":                            `--public: "sub" is not a path`,
		"broker --jwt-secret S --public /admin/topics":                  "/admin cannot be public",
		"broker --grant /sub":                                           "--grant needs --jwt-secret",
		"broker --jwt-claim scope":                                      "--jwt-claim needs --jwt-secret",
		"broker --max-user-connections 2":                               "--max-user-connections needs --jwt-secret",
		"broker --jwt-secret S --grant /sub,/admin":                     "--grant: \"/admin\" would make an administrator",
		"broker --jwt-secret S --grant /sub/user-{sub}":                 "not around a whole segment",
		"broker --max-rate 0":                                           "--max-rate",
		"send --token S -hush /pub/a":                                   notShown,
		"listen --token~hush /sub/a":                                    notShown,
		"HERMOD_TOKEN=S listen --count S /sub/a":                        "[hidden]",
		"send --token Bearer S x":                                       "[hidden]",
		"token --allow /":                                               "--jwt-secret",
		"token --jwt-secret S":                                          "--allow",
		"token --jwt-secret hush --allow /":                             "too short",
		"token --jwt-secret S hush --allow /":                           notShown,
		"token --jwt-secret S --allow news":                             `"news" is not a path`,
		"token --jwt-secret S --allow / --ttl 0":                        "--ttl must be above zero",
		"HERMOD_JWT_SECRET=S token --allow / --ttl soon":                `--ttl: "soon"`,
	} {
		command := commandLine(strings.NewReplacer("SECRET", "SECRET", "S", testSecret).Replace(line))
		command.Dir = dir
		command.Env = append(command.Env, "HERMOD_LISTEN=http://127.0.0.1:0")
		for i, arg := range command.Args {
			command.Args[i] = strings.ReplaceAll(arg, "~", " ")
		}
		status, stdout, stderr := command.Run(t)
		if status != exitUsage || stdout != "" || !strings.Contains(stderr, want) || strings.Contains(stderr, hush) {
			t.Errorf("hermod %s: status %d, output %q, errors %q; want %q and no secret", line, status, stdout, stderr, want)
		}
	}
}

func TestHelpShowsNoSecret(t *testing.T) {
	t.Parallel()
	variables := "HERMOD_JWT_SECRET=" + testSecret + " HERMOD_ADMIN_KEY=hush HERMOD_JWKS=http://u:hush@127.0.0.1/ "
	for _, line := range []string{"help broker", "help token", "broker --admin-key hush-0123456789-hush -h", "token --jwt-secret " + testSecret + " --help"} {
		_, stdout, stderr := commandLine(variables + line).Run(t)
		wantContains(t, stdout, "--jwt-secret=SECRET")
		wantNone(t, stdout+stderr, hush)
	}
}

func TestNoTokenReachesTheLogOrAnAnswer(t *testing.T) {
	t.Parallel()
	down := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(down.Close)
	broker := binary.Start(t, "--log-level", "debug", "--jwt-secret", testSecret, "--admin-key", "hush-admin-hush-admin", "--allow-origin", "app.test",
		"--jwt-issuer", "app", "--jwks", strings.Replace(down.URL, "//", "//hush:hush@", 1)+"/hush?key=hush")
	broker.AwaitLog("the JWKS server answered with status 404")

	_, unknownKey, _ := ed25519.GenerateKey(nil)
	unknown, err := gojwt.New(gojwt.SigningMethodEdDSA).SignedString(unknownKey)
	must(t, err)
	forged, err := gojwt.NewWithClaims(gojwt.SigningMethodHS256, gojwt.MapClaims{"sub": hush}).SignedString([]byte("another"))
	must(t, err)

	p, secrets := newPeer(t, broker.URL, nil), []string{hush}
	var answers strings.Builder
	for token, want := range map[string]struct {
		status int
		frame  string
	}{
		mint(t, "--allow /pub --jwt-issuer app"): {http.StatusOK, "/multi/ok/"},
		mint(t, "--allow /sub --jwt-issuer app"): {http.StatusForbidden, "/multi/ok/"},
		forged:                                   {http.StatusUnauthorized, "code=unauthorized"},
		"hush.hush.hush":                         {http.StatusUnauthorized, "code=unauthorized"},
		"hush-admin-hush-admin":                  {http.StatusUnauthorized, "code=unauthorized"},
		unknown:                                  {http.StatusServiceUnavailable, "code=unavailable"},
	} {
		for part := range strings.SplitSeq(token, ".") {
			if len(part) >= len(hush) {
				secrets = append(secrets, part)
			}
		}
		for path, header := range map[string]http.Header{"/pub/a": {"Authorization": {"Bearer " + token}}, "/pub/a?token=" + token: {}} {
			response := p.request(http.MethodPost, path, "", header)
			_, err := io.Copy(&answers, response.Body)
			must(t, err)
			if response.StatusCode != want.status {
				t.Errorf("POST %s with %v: %s, want %d", path, header, response.Status, want.status)
			}
			header.Set("Origin", "https://elsewhere.test") // which is logged
			p.request(http.MethodPost, path, "", header)
		}
		conn := p.dial("/multi")
		must(t, conn.Write(p.ctx, websocket.MessageText, []byte("/multi/auth?ref=1\r\n"+token)))
		_, frame, err := conn.Read(p.ctx)
		must(t, err)
		wantContains(t, string(frame), want.frame)
		answers.Write(frame)
		_ = conn.CloseNow()
	}
	broker.AwaitLog("elsewhere.test")
	wantNone(t, broker.Stdout()+broker.Stderr()+answers.String(), secrets...)
}

func TestForwardedHeadersCountOnlyWithProxy(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{"--proxy": "client=192.0.2.7", "--proxy=false": "client=127.0.0.1:"} {
		broker := binary.Start(t, flag, "--open", "--allow-origin", "app.test")
		newPeer(t, broker.URL, nil).request(http.MethodPost, "/pub/a", "", http.Header{"X-Forwarded-For": {"192.0.2.1, 192.0.2.7"}})
		broker.AwaitLog(want)
	}
}

func TestMaxRateRefusesAFlood(t *testing.T) {
	t.Parallel()
	p := newPeer(t, binary.Start(t, "--max-rate", "1").URL, nil)
	conn := p.dial("/multi")
	for range 20 {
		must(t, conn.Write(p.ctx, websocket.MessageText, []byte("/pub/a\r\n")))
	}
	_, frame, err := conn.Read(p.ctx)
	must(t, err)
	wantContains(t, string(frame), "code=too_many")
}

func TestTokensSilenceTheWarningOfAnOpenBroker(t *testing.T) {
	t.Parallel()
	broker := commandLine("broker -l http://*:0 --log-level info --jwt-secret " + testSecret).Start(t)
	broker.AwaitLog("address=0.0.0.0:")
	broker.Signal(os.Kill) // so that the log is complete
	broker.Wait()
	wantNone(t, broker.Stderr(), "level=WARN")
}
