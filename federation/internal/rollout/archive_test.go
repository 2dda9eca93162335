package rollout

import (
	"bytes"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func TestTheLogAndTheArchiveAreBounded(t *testing.T) {
	parsed, problems := topology.Parse("test.toml", []byte("network = 'n'\n[site.hub]"))
	if parsed == nil {
		t.Fatal(problems)
	}
	dir := t.TempDir()
	must(identity.Init(parsed, dir))(t)
	operator := must(identity.OpenOperator(filepath.Join(dir, "operator")))(t)
	site := must(identity.LoadSite(filepath.Join(dir, "hub")))(t)
	s := must(store.Open(t.TempDir(), store.Options{}))(t)
	defer s.Close()
	vs := must(Load(site, s, Notes{}, slog.New(slog.DiscardHandler)))(t)
	signed := map[uint64][]byte{}
	for number := 2; number <= 36; number++ {
		must(0, operator.Annotate(time.Unix(int64(number), 0), fmt.Sprint("change ", number)))(t)
		next := must(site.Verify(must(operator.Sign(parsed, vs.Current().Bytes()))(t)))(t)
		signed[next.Number] = next.Bytes()
		s.Update(func(tx *store.Tx) { vs.Adopt(tx, next) })
	}
	log := vs.Current().Log()
	s.Update(func(tx *store.Tx) {
		if archived := len(tx.Keys(archivePrefix)); len(log) != 32 || archived != 30 {
			t.Errorf("%d are logged and %d archived", len(log), archived)
		}
		for _, entry := range log[2:] {
			if !bytes.Equal(Archived(tx, entry.Hash), signed[entry.Number]) || entry.Message != fmt.Sprint("change ", entry.Number) || entry.Time.Unix() != int64(entry.Number) {
				t.Errorf("%+v is not as it was signed", entry)
			}
		}
		archive(tx, nil, vs.Current(), len(signed[34])+len(signed[33]))
		if len(tx.Keys(archivePrefix)) != 2 || Archived(tx, log[2].Hash) == nil || Archived(tx, log[3].Hash) == nil {
			t.Error("the limit on its size must keep the newest")
		}
	})
}
