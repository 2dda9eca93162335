package join

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T) net.PacketConn {
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// startHub runs the one member of a new network, and invites its shop.
func startHub(t *testing.T) (hub *mesh.Mesh, address net.Addr, token *identity.Token) {
	network, _ := topology.Parse("test.toml", []byte("network = 'n'\nsite.hub.address = 'hub.invalid:1'\nsite.shop = {}"))
	dir, socket := t.TempDir(), listen(t)
	must(identity.Init(network, dir, "hub"))
	data := must(store.Open(filepath.Join(dir, "data"), store.Options{}))
	hub = must(mesh.New(mesh.Config{Site: must(identity.LoadSite(filepath.Join(dir, "hub"))), Store: data, Conn: socket, Resolve: leadTo()}))
	hub.Start()
	t.Cleanup(func() {
		if err := errors.Join(hub.Close(), data.Close()); err != nil {
			t.Error(err)
		}
	})
	operator := must(identity.OpenOperator(filepath.Join(dir, "operator")))
	return hub, socket.LocalAddr(), must(operator.Invite("shop", time.Now(), time.Now().Add(time.Hour), false))
}

func leadTo(addresses ...net.Addr) func(context.Context, string) ([]net.Addr, error) {
	return func(context.Context, string) ([]net.Addr, error) { return addresses, nil }
}

func TestOneOfManyRacingMachinesIsAdmitted(t *testing.T) {
	hub, address, token := startHub(t)
	var racing sync.WaitGroup
	outcomes := make([]error, 6)
	for i := range outcomes {
		config := Config{Token: token, Dir: t.TempDir(), Conn: listen(t), Resolve: leadTo(address, address)}
		racing.Go(func() { _, outcomes[i] = Run(t.Context(), config) })
	}
	racing.Wait()
	refused := 0
	for _, err := range outcomes {
		if _, is := errors.AsType[*mesh.RefusalError](err); is {
			refused++
		} else if err != nil {
			t.Error(err)
		}
	}
	if refused != len(outcomes)-1 || len(hub.Admissions()) != 1 {
		t.Errorf("%d were refused, and the hub holds %d admissions", refused, len(hub.Admissions()))
	}
}

func TestAnotherNetworkIsNotJoined(t *testing.T) {
	stranger, address, _ := startHub(t)
	_, _, token := startHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Run(ctx, Config{Token: token, Dir: t.TempDir(), Conn: listen(t), Resolve: leadTo(address), OnFailure: func(error) { cancel() }})
	if err == nil || !strings.Contains(err.Error(), "another network") || stranger.Admissions() != nil {
		t.Errorf("got %v", err)
	}
}

func TestARequestIsNoSitesCertificate(t *testing.T) {
	_, address, token := startHub(t)
	guest := must(must(identity.NewApplicant(token, t.TempDir())).Guest())
	endpoint := must(transport.Listen(guest, listen(t)))
	defer endpoint.Close()
	conn, err := endpoint.Dial(t.Context(), "hub", address, dialTimeout)
	if err == nil {
		<-conn.Context().Done()
		err = conn.Err()
	}
	if transport.CodeOf(err) != transport.Refused {
		t.Errorf("the connection ended with %v", err)
	}
}
