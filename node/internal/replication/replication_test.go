package replication

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/archive"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
	"github.com/ferrymq/ferry/topology"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// growing returns the folder of a single site, and a roster of it that has learned of three replicas.
func growing(t *testing.T) (Folder, *federation.Roster) {
	out := t.TempDir()
	single, _ := topology.Parse("test", []byte("network = 'n'\nsite.hq.address = 'a.invalid:1'"))
	grown, _ := topology.Parse("test", []byte("network = 'n'\nsite.hq.replicas = { a = 'a.invalid:1', b = 'b.invalid:1', c = 'c.invalid:1' }"))
	for _, each := range []*topology.Topology{single, grown} {
		_, err := federation.Init(each, out)
		check(t, err)
	}
	folder := Folder{Dir: filepath.Join(out, "hq"), Data: t.TempDir()}
	roster, err := folder.Roster()
	check(t, err)
	operator, err := federation.OpenOperator(filepath.Join(out, "operator"))
	check(t, err)
	signed, err := operator.Sign(grown, roster.View().Signed)
	check(t, err)
	check(t, roster.Learn(signed))
	return folder, roster
}

func isReplica(t *testing.T, folder Folder) (bool, error) {
	roster, err := folder.Roster()
	check(t, err)
	return folder.IsReplica(roster)
}

func TestTheRosterGoesWithTheDataIfItCannotGoWithTheKeys(t *testing.T) {
	folder, roster := growing(t)
	if is, err := isReplica(t, folder); is || err != nil {
		t.Fatalf("before it has grown: %v, %v", is, err)
	}
	check(t, os.Mkdir(filepath.Join(folder.Dir, archive.RosterFile+".new"), 0o700)) // even root cannot write to that
	check(t, folder.Save(roster))
	if is, err := isReplica(t, folder); !is || err != nil {
		t.Fatalf("once it has grown: %v, %v", is, err)
	}
}

func TestAReplicaWhoseRosterIsDamagedDoesNotRunAlone(t *testing.T) {
	folder, _ := growing(t)
	plain, err := store.Open(folder.Data, folder.Store)
	check(t, err)
	check(t, plain.Close())
	check(t, replica.Force(folder.Data, folder.Store, "a"))
	check(t, os.WriteFile(filepath.Join(folder.Dir, archive.RosterFile), []byte("{"), 0o600))
	if _, err := isReplica(t, folder); err == nil || !strings.Contains(err.Error(), "holds the data of a replica") {
		t.Errorf("got %v", err)
	}
}

func TestASiteStaysOneMachineWhileAReplicaIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, roster := growing(t)
		opened := 0
		growth := NewGrowth(func() *federation.ReplicaEndpoint {
			opened++
			return &federation.ReplicaEndpoint{Roster: roster, Resolve: func(context.Context, string) ([]net.Addr, error) { return nil, errors.New("no such host") }}
		})
		await := func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if growth.Await(ctx) != nil {
				t.Error("it has become a replica")
			}
		}
		growth.Adopt(nil, topology.Site{Name: "hq"})
		if await(); opened != 0 {
			t.Error("a site that does not grow has loaded a roster")
		}
		growth.Endpoint()
		await()
		if now := growth.Status().Replicas; len(now) != 3 || now[0].Role != status.Leader || now[2].Role != status.Unreachable || now[2].Fault != "no such host" {
			t.Errorf("it reports %+v", now)
		}
	})
}
