package field

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

func TestANameMustBeWhatItLooksLike(t *testing.T) {
	for text, fits := range map[string]bool{
		"orders": true, "zürich west": true, "": false, " orders": false, "or\u00a0ders": false, "or\u200bders": false, strings.Repeat("x", MaxNameBytes+1): false,
	} {
		document := tomlfile.Decode([]byte("name = '" + text + "'"))
		name := Name(document.Root().Get("name"))
		if reported := len(document.Problems()) > 0; reported == fits || fits != (name != "") {
			t.Errorf("%q gave %q and %v", text, name, document.Problems())
		}
	}
}
