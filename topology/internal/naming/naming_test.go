package naming

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"Hub.Example.:07400": "hub.example:7400", "localhost:1": "127.0.0.1:1", "[::ffff:127.0.0.1]:1": "127.0.0.1:1",
		"[2001:DB8:0::1]:7400": "2001:db8::1:7400", "[fe80::1%eth0]:1": "fe80::1%eth0:1", "my_host:1": "my_host:1",
		"hub": "has no port", "[::1]": "has no port", ":7400": "has no host", "hub:0": "needs a port", "hub:65536": "needs a port", "hub:+1": "needs a port",
		"2001:db8::1:7400": "has several colons", "[1.2.3.4]:1": "has no valid IPv6", "0.0.0.0:1": "is not one", "[::]:1": "is not one",
		"10.0.0.256:1": "is not a valid IPv4", "quic://hub:1": "is a URL", "a b:1": "has no valid host", "a..b:1": "has no valid host",
	} {
		got, err := CanonicalAddress(address)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func TestSiteNames(t *testing.T) {
	for _, name := range []string{"a", "shop-01", "zürich", "東京", "दिल्ली", "eu.west_1", "console"} {
		if fault, _ := CheckSite(name, 255); fault != "" {
			t.Errorf("%s %s", name, fault)
		}
	}
	for _, name := range []string{"", ".", "..", "../a", `a\b`, "a b", "-a", "a.", "a:b", "a*", "a=b", "Operator", "NUL", "com1.x", "a\u200bb", strings.Repeat("é", 128)} {
		if fault, _ := CheckSite(name, 255); fault == "" {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{
		"a": "[a]", "s{08..10}x": "[s08x s09x s10x]", "s{9..10}": "[s9 s10]", "s{0..1}": "[s0 s1]",
		"s{2..1}": "backwards", "s{1..999999999}": "the limit is 100", "s{a..c}": "is not a name", "{1..2}{1..2}": "is not a name",
	} {
		if names, err := Expand(text, 100); !strings.Contains(fmt.Sprint(names, err), want) {
			t.Errorf("%s: got %v, %v", text, names, err)
		}
	}
}

func TestContractLosesAndRepeatsNothing(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var names, again []string
		for _, format := range []string{"s%d", "s%02d", "s%03d", "t%dx"} {
			for n := range 14 {
				if random.IntN(4) > 0 {
					names = append(names, fmt.Sprintf(format, n+int(seed%2)*92))
				}
			}
		}
		slices.Sort(names)
		names = slices.Compact(names)
		for _, part := range Contract(names) {
			expanded, _ := Expand(part, 100)
			again = append(again, expanded...)
		}
		if slices.Sort(again); !slices.Equal(again, names) {
			t.Fatalf("%v became %v", names, Contract(names))
		}
	}
}
