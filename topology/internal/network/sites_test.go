package network

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

func TestSitesSetsAndPathsAreReadFromTheirTablesAlone(t *testing.T) {
	document := tomlfile.Decode([]byte(`site = { hub = { address = "h:1", manages = "!s2" }, "s{1..2}" = {} }
		link = [{ between = ["s*", "hub"], cost = 3 }]`))
	sites := Read(document.Root().Get("site"))
	links := sites.Links(document.Root().Get("link").List())
	got := fmt.Sprint(document.Problems(), sites.Names(sites.Addressed), sites.Names(sites.Managed(0)), links.Paths("s1", nil))
	if want := "[] [hub] [s1] map[hub:{[hub] 3} s2:{[hub s2] 6}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
