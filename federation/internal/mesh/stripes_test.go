package mesh

import (
	"testing"
	"time"
)

func TestOnlyAPeerThatOffersIsStriped(t *testing.T) {
	simulate(t, describe("hub@ edge plain"), func(f *fleet) {
		f.startPair()
		current, _ := f.nodes["hub"].Versions()
		_, leave := f.visit("plain", announcement{Version: current.Ref(), Linked: true})
		defer leave()
		f.within(time.Second, "the link of the site that does not stripe", func() bool { return f.link("hub", "plain") != nil })
		if f.link("hub", "plain").Stripes() != nil || f.link("hub", "edge").Stripes() == nil || f.link("edge", "hub").Stripes() == nil {
			f.Error("striping does not follow the hellos")
		}
	})
}
