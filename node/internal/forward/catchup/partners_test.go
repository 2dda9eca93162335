package catchup

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/forward/local/localtest"
	"github.com/ferrymq/ferry/store"
)

func TestANewLinkAsksOnlyAFewOfManyPartnersAtOnce(t *testing.T) {
	t.Parallel()
	var sites strings.Builder
	for i := range 100 {
		fmt.Fprintf(&sites, "site.s%d = {}\n", i)
	}
	here := localtest.Start(t, `network = "test"
		site.hub.address = "127.0.0.1:7400"
		federation = [{ exchange = "amq.topic", across = "*" }]
		`+sites.String())
	here.Store.Update(func(tx *store.Tx) {
		ps := NewPartners(tx, here, nil)
		for _, site := range here.Graph.Sites() {
			ps.Meet(tx, site.Name)
		}
		for range 100/asksPerTurn + 1 {
			ps.Run(tx)
		}
		if len(ps.due) > 0 {
			t.Errorf("%d are not asked at the start", len(ps.due))
		}
		for _, p := range ps.bySite {
			p.question = ""
		}
		ps.Linked(tx, "s7")
		wait, asked := ps.Run(tx), 0
		for _, p := range ps.bySite {
			if p.question != "" {
				asked++
			}
		}
		if asked != 1+askBurst || ps.bySite["s7"].question == "" || wait != askInterval {
			t.Errorf("%d are asked, and the next in %v", asked, wait)
		}
	})
}
