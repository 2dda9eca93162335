// Package topology turns the TOML file that describes a network into a checked graph. From that
// graph it works out what each site must declare ([Topology.SiteConfig]), which sites get a message
// ([FanOut]), and the cheapest paths over the links ([Topology.Paths]). Nodes, the simulator and the
// commands check, graph, explain and plan all use it.
//
// Three things must stay true. It starts no goroutines and touches no network, so every site gets the
// same answers from the same file. Lane names are stored on disk, so their format never changes. And
// [ParseSigned] accepts every file that an earlier release accepted.
//
// A Topology and everything it returns are safe for concurrent use. Returned slices and maps may
// be shared, so treat them as read-only.
package topology

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/ferrymq/ferry/topology/internal/account"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Topology is a checked description of a whole network. It is immutable.
type Topology struct {
	file    string
	source  []byte
	network string

	sites *network.Sites // everything else knows a site by its index here
	links *network.Links

	exchanges    declarations
	queues       declarations
	federations  []*federation // of exchanges and of queues, in the order of the file
	flows        []*flow
	flowOf       map[resource]*flow
	sharedQueues []*sharedQueueRule
	shovels      []*shovelRule
	users        []*account.Entry
	limits       []limitRule
}

// Problem is a mistake in a topology file, or with Warning set, a piece of advice.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"` // 0 for the file as a whole
	Warning bool   `json:"warning"`
	Message string `json:"message"`
	Fix     string `json:"fix"`

	// These mark the problems that a program acts on, so that none has to read the message.
	TooMany bool `json:"-"` // the file has too many entries or mistakes
	Loop    bool `json:"-"` // the shovel on this line can get its own messages back
}

// String returns "file:line: what is wrong; how to fix it".
func (p Problem) String() string {
	text := fmt.Sprintf("%s:%d: ", p.File, max(p.Line, 1))
	if p.Warning {
		text += "warning: "
	}
	text += p.Message
	if p.Fix != "" {
		text += "; " + p.Fix
	}
	return text
}

// Load reads a file and parses it, with the password files that it names.
func Load(path string) (*Topology, []Problem) {
	data, err := tomlfile.ReadFile(path)
	if err != nil {
		var pathError *fs.PathError
		if errors.As(err, &pathError) {
			err = pathError.Err
		}
		return nil, []Problem{{File: path, Message: "cannot read the file: " + err.Error(), Fix: "give the path of a topology file"}}
	}
	t, problems := Parse(path, data)
	if t == nil {
		return nil, problems
	}
	return t.readPasswordFiles()
}

// Parse checks the content of a topology file, which problems call by the given name. It returns
// either a topology or every error. The costlier advice comes from [Topology.Warnings].
func Parse(name string, data []byte) (*Topology, []Problem) { return parse(name, data, false) }

// ParseSigned is Parse for a version that an operator has signed. It leaves out the checks that
// an earlier release did not make, so that a network goes on running the version that it has.
func ParseSigned(name string, data []byte) (*Topology, []Problem) { return parse(name, data, true) }

func parse(name string, data []byte, signed bool) (*Topology, []Problem) {
	document := tomlfile.Decode(data)
	t := &Topology{file: name, source: document.Text()}
	if root := document.Root(); root.Exists() {
		r := newReader(t)
		r.signed = signed
		r.read(root)
	}
	var problems []Problem
	for _, p := range document.Problems() {
		problems = append(problems, Problem{File: name, Line: p.Line, Message: p.Message, Fix: p.Fix, TooMany: p.TooMany})
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return t, nil
}

// Network returns the network's name.
func (t *Topology) Network() string { return t.network }

// Source returns the file as clean UTF-8. Parsing it gives the same topology.
func (t *Topology) Source() []byte { return slices.Clone(t.source) }
