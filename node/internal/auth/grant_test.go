package auth

import (
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/session"
)

func TestATokensWillIsCheckedAgainButOutlastsItsExpiry(t *testing.T) {
	for name, c := range map[string]struct {
		change    func(b *bench, keysPath string)
		published bool
	}{
		"only expired":   {func(*bench, string) {}, true},
		"key withdrawn":  {func(b *bench, path string) { b.equal("write", os.WriteFile(path, keySet(2), 0o600), nil) }, false},
		"other prefix":   {func(b *bench, _ string) { b.issuer.options.ScopePrefix = "other." }, false},
		"other claim":    {func(b *bench, _ string) { b.issuer.options.ScopesClaim = "groups" }, false},
		"other audience": {func(b *bench, _ string) { b.issuer.options.Audience = "other" }, false},
		"no more tokens": {func(b *bench, _ string) { b.issuer = nil }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withGate(t, func(b *bench) {
				path := b.trust(1)
				client := must(b.Connect(b.t.Context(), bearing(1, claims{"realm": claims{"roles": "ferry.write:*/amq.topic/state.*"}})))
				will := &session.Will{
					Delay:   3 * time.Hour,
					Message: message.Message{Exchange: "amq.topic", Key: "state.ann", Retain: true, Properties: []byte{0, 0}, Body: []byte("gone")},
				}
				sessions := must(b.core.OpenSessions(session.Forever, b.PermitOf))
				must(sessions.Connect(b.t.Context(), client, broker.ConnectSpec{Name: "amq.box", Lifetime: session.Forever, Will: will})).Disconnect(broker.Disconnection{})
				sessions.Close()
				synctest.Wait()
				c.change(b, path)
				defer must(b.core.OpenSessions(session.Forever, b.PermitOf)).Close() // it reads the will from the store
				time.Sleep(4 * time.Hour)
				published := false
				for range must(b.core.Connect("/")).Retained("amq.topic", "#") {
					published = true
				}
				b.equal("published", published, c.published)
			})
		})
	}
}

func TestAConnectionEndsWithItsTokensKey(t *testing.T) {
	withGate(t, func(b *bench) {
		path := b.trust(1)
		b.Configure(b.logger, b.issuer)
		var closed atomic.Bool
		a := bearing(1, claims{"exp": time.Now().Add(24 * time.Hour).Unix()})
		a.Close = func(string) { closed.Store(true) }
		must(b.Connect(b.t.Context(), a))
		time.Sleep(2 * refreshTime)
		b.equal("closed while the key stays", closed.Load(), false)
		b.equal("write", os.WriteFile(path, keySet(2), 0o600), nil)
		time.Sleep(2 * refreshTime)
		b.equal("closed once it has gone", closed.Load(), true)
	})
}
