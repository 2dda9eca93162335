package topology

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Lane is an ordered stream of messages that starts at one site.
type Lane struct {
	// Name is stored on disk. It is the rule's name, or for an unnamed rule a fixed spelling such
	// as "exchange:sales", "queue:jobs@vhost" or "shovel:queue:in>exchange:out". None starts with "~".
	Name     string
	Priority Priority
	Backlog  Backlog
}

// Priority says how a lane is scheduled on a link. The values are not ordered by urgency.
type Priority int

// The priorities.
const (
	Normal Priority = iota
	Urgent
	Bulk
)

// Overflow says what happens when a backlog or a queue is full.
type Overflow int

// The overflow rules.
const (
	Block Overflow = iota
	Reject
	DropOldest
)

var (
	priorityNames = []string{Normal: "normal", Urgent: "urgent", Bulk: "bulk"}
	overflowNames = []string{Block: "block", Reject: "reject", DropOldest: "drop-oldest"}
)

// String returns the word used in the file.
func (p Priority) String() string { return wordFor(int(p), priorityNames) }

// String returns the word used in the file.
func (o Overflow) String() string { return wordFor(int(o), overflowNames) }

func wordFor(value int, words []string) string {
	if value < 0 || value >= len(words) {
		return fmt.Sprint(value)
	}
	return words[value]
}

// Backlog limits what a lane holds for one destination. A zero limit means none.
type Backlog struct {
	MaxBytes   int64
	MaxAge     time.Duration
	Overflow   Overflow
	KeepLatest bool // only the newest message for each routing key is sent
}

// laneRule is what federations and shovels have in common.
type laneRule struct {
	line     int
	kind     string // "federation" or "shovel"
	name     string // "" for an unnamed rule
	lane     Lane
	from, to siteSet
	// carries is the exchange of a federation, or the two ends of a shovel. Rules that agree in it may share a name.
	carries [2]resource
}

func (l *laneRule) String() string {
	if l.name == "" {
		return fmt.Sprintf("the %s on line %d", l.kind, l.line)
	}
	return l.kind + " " + quote(l.name)
}

// cited names the rule together with its line.
func (l *laneRule) cited() string {
	if l.name == "" {
		return l.String()
	}
	return fmt.Sprintf("%s (line %d)", l, l.line)
}

// crosses reports whether the rule leads from some site to a different one.
func (l *laneRule) crosses() bool { return l.from.Union(l.to).Count() > 1 }

var laneEscapes = strings.NewReplacer("%", "%25", "@", "%40", ">", "%3E")

// laneName formats a resource so that no other, and no rule's name, reads the same.
func (r resource) laneName() string {
	name := strings.TrimPrefix(r.kind(), "Kafka ") + ":" + laneEscapes.Replace(r.name)
	if r.broker != "" {
		return name + "@@" + laneEscapes.Replace(r.broker)
	}
	if r.vhost != field.DefaultVhost {
		name += "@" + laneEscapes.Replace(r.vhost)
	}
	return name
}

// readLane reads the name, priority and backlog into a rule.
func (r *reader) readLane(entry tomlfile.Value, rule *laneRule, fallbackName string) {
	name := entry.Get("name")
	rule.line, rule.name = entry.Line(), field.Name(name)
	rule.lane = Lane{Name: rule.name, Backlog: readBacklog(entry.Get("backlog"))}
	if priority, ok := entry.Get("priority").Choice("urgent", "normal", "bulk"); ok {
		rule.lane.Priority = Priority(slices.Index(priorityNames, priority))
	}
	switch {
	case rule.name == "":
		rule.lane.Name = fallbackName
	case strings.HasPrefix(rule.name, "~") || strings.Contains(rule.name, ":"):
		name.Report(`a rule's name cannot start with "~" or hold ":", which mark Ferry's own lanes`, "choose another name")
	}
	r.lanes[rule.lane.Name] = append(r.lanes[rule.lane.Name], rule)
	r.checkNamesakes(entry, rule)
}

func readBacklog(table tomlfile.Value) Backlog {
	table.Table("max_bytes", "max_age", "overflow", "keep")
	backlog := Backlog{
		MaxBytes: field.Positive(table.Get("max_bytes"), tomlfile.Value.Size),
		MaxAge:   field.Positive(table.Get("max_age"), tomlfile.Value.Duration),
	}
	if overflow, ok := table.Get("overflow").Choice(overflowNames...); ok {
		backlog.Overflow = Overflow(slices.Index(overflowNames, overflow))
	}
	// "block" holds without a limit too: a full disk blocks.
	if backlog.Overflow != Block && !table.Get("max_bytes").Exists() {
		field.Refuse(table, "has no effect on a backlog without a size limit", `add "max_bytes"`, "overflow")
	}
	keep, _ := table.Get("keep").Choice("all", "latest")
	backlog.KeepLatest = keep == "latest"
	return backlog
}
