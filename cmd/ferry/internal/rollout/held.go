package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/topology"
)

// Held is what a node has of the topology, as one operator's folder sees it.
type Held struct {
	Current, Previous []byte   // signed
	Admissions        [][]byte // of the sites that have joined by invitation

	log      []federation.LogEntry // of Current, which is its first entry
	seen     []string
	api      *apiclient.Client
	operator *federation.Operator
}

// Fetch asks a node for its versions. From now on, api logs in with the operator's key where it has to.
func Fetch(ctx context.Context, api *apiclient.Client, operator *federation.Operator) (held Held, err error) {
	api.Operator, held.api, held.operator = operator, api, operator
	if err := api.Get(ctx, "topology", nil, &held); err != nil {
		return held, err
	}
	if held.log, err = operator.ReadLog(held.Current); err != nil {
		return held, err
	}
	held.seen, err = operator.Seen()
	return held, err
}

// Expect fails unless the node runs the version with that number.
func (h Held) Expect(number uint64) error {
	if current := h.log[0]; current.Number != number {
		return fmt.Errorf("nothing was applied, because the node runs %s, and not version %d", describe(current), number)
	}
	return nil
}

// Earlier returns the topology of a version in the history, with its password hashes. With the number 0,
// that is the version which the node ran before.
func (h Held) Earlier(ctx context.Context, number uint64) (*topology.Topology, uint64, error) {
	signed, err := h.Previous, error(nil)
	at := slices.IndexFunc(h.log, func(e federation.LogEntry) bool { return e.Number == number })
	switch {
	case number == 0 && len(signed) == 0:
		return nil, 0, errors.New("this node has no earlier version; try another node with --node, or apply the old file")
	case number == 0:
	case at < 0:
		return nil, 0, fmt.Errorf("the history has no version %d; 'ferry history' lists those that it has", number)
	default:
		if signed, err = h.fetch(ctx, h.log[at]); err != nil {
			return nil, 0, fmt.Errorf("fetch version %d: %w; try another node with --node, or apply the old file", number, err)
		}
	}
	log, err := h.operator.ReadLog(signed)
	if err != nil {
		return nil, 0, err
	}
	t, err := h.operator.Reveal(signed)
	return t, log[0].Number, err
}

// fetch takes nothing on the node's word: the operator has signed the log, and the log has the hash.
func (h Held) fetch(ctx context.Context, entry federation.LogEntry) ([]byte, error) {
	var answer struct{ Signed []byte }
	if err := h.api.Get(ctx, "topology/history/"+entry.Hash, nil, &answer); err != nil {
		return nil, err
	}
	log, err := h.operator.ReadLog(answer.Signed)
	if err == nil && log[0].Hash != entry.Hash {
		err = errors.New("the node gave another version")
	}
	return answer.Signed, err
}

func describe(entry federation.LogEntry) string {
	if entry.Message == "" {
		return fmt.Sprint("version ", entry.Number)
	}
	return fmt.Sprintf("version %d (%q)", entry.Number, entry.Message)
}
