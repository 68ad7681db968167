package cli

import (
	"net/http"
	"os"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
)

func TestARevocationOutlivesAKill(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]string{"default": "", "data": " --data data"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := commandLine("broker -l http://" + freeport.Reserve(t) + " --jwt-secret " + testSecret + storage)
			command.Dir = t.TempDir()
			ann, bob := "?token="+mint(t, "--sub ann --allow /"), "?token="+mint(t, "--sub bob --allow /")
			operator := "/admin/revocations?token=" + mint(t, "--allow /admin/revocations")

			broker := command.Start(t)
			p := newPeer(t, broker.URL, nil).onceReady()
			p.wantStatus(http.MethodPost, operator, `{"user":"ann"}`, http.StatusOK)
			p.wantStatus(http.MethodPost, operator, `{"user":"bob","topics":["a"]}`, http.StatusOK)
			broker.Signal(os.Kill)
			broker.Wait()

			p = newPeer(t, command.Start(t).URL, nil).onceReady()
			p.wantStatus(http.MethodPost, "/pub/b"+ann, "", http.StatusUnauthorized)
			p.wantStatus(http.MethodPost, "/pub/a"+bob, "", http.StatusForbidden)
			p.wantStatus(http.MethodPost, "/pub/b"+bob, "", http.StatusOK)
			p.wantStatus(http.MethodPost, "/pub/b?token="+mint(t, "--sub ann --allow /"), "", http.StatusOK)
		})
	}
}
