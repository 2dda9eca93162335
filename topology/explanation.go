package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/match"
)

// Question describes a message for [Topology.Explain]. An empty Vhost is "/", an empty Exchange is
// the default one, and nil Fields are all absent.
type Question struct {
	From, Vhost, Exchange, Key string
	Fields                     match.Fields
}

// Explanation says what becomes of a message while every link is up, going by declared bindings.
type Explanation struct {
	From       string     `json:"from"`
	Vhost      string     `json:"vhost"`
	Exchange   string     `json:"exchange"`
	Key        string     `json:"key"`
	Deliveries []Delivery `json:"deliveries"`
	Reasons    []string   `json:"reasons"` // why it gets no further than that
	// Transforms is what shovels' programs make of the question's body.
	Transforms []Transformed `json:"transforms,omitempty"`
}

// Delivery is a queue that gets the message.
type Delivery struct {
	Site  string   `json:"site"`
	Vhost string   `json:"vhost"`
	Queue string   `json:"queue"`
	Key   string   `json:"key"`   // the routing key that it arrives with
	Lane  string   `json:"lane"`  // the last that it travels on, or "" if it needs none
	Path  []string `json:"path"`  // the sites that it passes, from the origin to Site
	Rules []string `json:"rules"` // the federations, shovels and bindings that bring it, in order
	Notes []string `json:"notes"`

	// Broker is the host:port[/vhost] of an outside broker that Site dials. It has the Queue, Exchange or Kafka Topic, or the path of a Webhook.
	Broker   string `json:"broker,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Topic    string `json:"topic,omitempty"`
	Webhook  string `json:"webhook,omitempty"`
}

// String returns the explanation as text. Sites that get the message in the same way share an entry.
func (e Explanation) String() string {
	var out strings.Builder
	verdict := "reaches no queue"
	if len(e.Deliveries) > 0 {
		verdict = "reaches " + countTargets(e.Deliveries)
	}
	fmt.Fprintf(&out, "A message with key %s, published to %s at %s, %s.\n", quote(e.Key), resource{vhost: e.Vhost, name: e.Exchange}, e.From, verdict)
	for _, group := range groupDeliveries(e.Deliveries) {
		var names []string
		for _, d := range group {
			names = append(names, d.Site)
		}
		d, sites := group[0], formatSites(names)
		fmt.Fprintf(&out, "\n%s\n", d.heading(sites))
		if len(d.Path) > 1 {
			fmt.Fprintf(&out, "  path  %s -> %s\n", strings.Join(d.Path[:len(d.Path)-1], " -> "), sites)
		}
		for _, rule := range d.Rules {
			fmt.Fprintf(&out, "  rule  %s\n", rule)
		}
		if d.Key != e.Key {
			fmt.Fprintf(&out, "  key   %s\n", quote(d.Key))
		}
		for _, note := range d.Notes {
			fmt.Fprintf(&out, "  note  %s\n", note)
		}
	}
	for _, t := range e.Transforms {
		out.WriteString(t.String())
	}
	if len(e.Reasons) > 0 {
		out.WriteString("\nWhere it stops:\n  " + strings.Join(e.Reasons, "\n  ") + "\n")
	}
	return out.String()
}

func groupDeliveries(deliveries []Delivery) (groups [][]Delivery) {
	index := map[string]int{}
	for _, d := range deliveries {
		way := fmt.Sprintf("%q", []any{d.target().laneName(), d.Key, d.Path[:max(len(d.Path)-1, 0)], d.Rules, d.Notes})
		if _, seen := index[way]; !seen {
			index[way], groups = len(groups), append(groups, nil)
		}
		groups[index[way]] = append(groups[index[way]], d)
	}
	return groups
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// formatSites lists every one of the sites, with runs written as ranges.
func formatSites(names []string) string { return strings.Join(naming.Contract(names), ", ") }

func quoteAll(texts []string) string {
	const maxShown = 6
	var quoted []string
	for _, text := range texts[:min(len(texts), maxShown)] {
		quoted = append(quoted, quote(text))
	}
	if len(texts) > maxShown {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}

// extended appends to a copy, for slices that several branches of a walk share.
func extended(shared []string, more ...string) []string { return append(slices.Clip(shared), more...) }
