package rollout

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestARetiredSiteKeepsItsLastVersionAcrossARestart(t *testing.T) {
	parse := func(sites string) *topology.Topology {
		parsed, problems := topology.Parse("test.toml", []byte("network = 'n'\n[site.hub]\naddress = 'hub:1'\n"+sites))
		if parsed == nil {
			t.Fatal(problems)
		}
		return parsed
	}
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	must(identity.Init(parse("[site.edge]"), dir))(t)
	operator := must(identity.OpenOperator(filepath.Join(dir, "operator")))(t)
	site := must(identity.LoadSite(filepath.Join(dir, "edge")))(t)
	s := must(store.Open(t.TempDir(), store.Options{}))(t)
	defer s.Close()
	follow := func(parent *identity.Version, sites string) *identity.Version {
		return must(site.Verify(must(operator.Sign(parse(sites), parent.Bytes()))(t)))(t)
	}
	listed := follow(site.Initial(), "[site.edge]\nlabels = { a = 'b' }")
	retired := follow(listed, "")

	vs := must(Load(site, s, Notes{}, log))(t)
	s.Update(func(tx *store.Tx) {
		if !vs.Adopt(tx, listed) || !vs.Adopt(tx, retired) || vs.Adopt(tx, listed) {
			t.Error("versions must move forward, and only forward")
		}
	})
	if vs.Synced().Ref() != site.Initial().Ref() {
		t.Error("a version counted as on disk before it was marked so")
	}
	vs = must(Load(site, s, vs.Notes(), log))(t)
	if vs.Current().Ref() != listed.Ref() || vs.Latest().Ref() != retired.Ref() || vs.Previous().Ref() != site.Initial().Ref() {
		t.Errorf("loaded current %s, latest %s and previous %s", vs.Current().Ref(), vs.Latest().Ref(), vs.Previous().Ref())
	}
}
