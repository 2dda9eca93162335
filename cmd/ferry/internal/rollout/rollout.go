// Package rollout sends a signed topology to one node, and follows it as it reaches the other sites.
// The commands apply, rollback, rekey and revoke use it. The operator's key never leaves this process.
package rollout

import (
	"cmp"
	"context"
	"errors"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// Signer makes the next signed version from those that the node has.
type Signer func(*federation.Operator, Held) ([]byte, error)

// Change is a version that was sent to a node.
type Change struct {
	Version federation.Version
	Plan    node.Plan
	Applied bool // false if the node refused it because it would strand messages
	// NotRemembered says why the operator's folder, which may be read-only, has no copy of the version.
	NotRemembered error

	api         *apiclient.Client
	typeChanges []string // the sites where a queue becomes a stream, or stops being one
}

// Options say how a version is submitted.
type Options struct {
	Strand bool // apply it even if it strands messages
	// KeysOnly marks a version that has the node's own topology, which the operator has therefore not looked at.
	KeysOnly bool
}

// Submit signs the node's next version and sends it.
func Submit(ctx context.Context, api *apiclient.Client, operator *federation.Operator, sign Signer, options Options) (*Change, error) {
	held, err := Fetch(ctx, api, operator)
	if err != nil {
		return nil, err
	}
	if err := operator.Learn(held.Admissions); err != nil {
		return nil, err
	}
	signed, err := sign(operator, held)
	if err != nil {
		return nil, err
	}
	c := &Change{api: api}
	if c.Version, err = federation.ReadVersion(signed); err != nil {
		return nil, err
	}
	err = api.Post(ctx, "topology", map[string]any{"signed": signed, "strand": options.Strand}, &c.Plan)
	if refused, ok := errors.AsType[*apiclient.Refusal](err); ok && refused.Plan != nil {
		c.Plan = *refused.Plan
		return c, nil
	} else if err != nil {
		return nil, err
	}
	var seen []string
	if !options.KeysOnly || held.hasSeen(held.log[0]) {
		seen = append(seen, c.Version.Hash)
	}
	c.Applied, c.NotRemembered = true, cmp.Or(operator.MarkSeen(seen...), operator.Remember(signed))
	// The node may run a version that this program cannot read, and then there is nothing to compare.
	if before, err := federation.ReadVersion(held.Current); err == nil {
		c.typeChanges = topology.StreamChanges(before.Topology, c.Version.Topology)
	}
	return c, nil
}
