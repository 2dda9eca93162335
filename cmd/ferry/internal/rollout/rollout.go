// Package rollout sends a signed topology to one node, and follows it as it reaches the other sites.
// The commands apply, rollback, rekey and revoke use it. The operator's key never leaves this process.
package rollout

import (
	"context"
	"errors"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// Versions holds the signed topologies that a node has, and the admissions of the sites that have joined by invitation.
type Versions struct {
	Current, Previous []byte
	Admissions        [][]byte
}

// Signer makes the next signed version from those that the node has.
type Signer func(*federation.Operator, Versions) ([]byte, error)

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

// Submit signs the node's next version and sends it. With strand, it is applied even if it strands messages.
func Submit(ctx context.Context, api *apiclient.Client, operator *federation.Operator, sign Signer, strand bool) (*Change, error) {
	api.Operator = operator
	var held Versions
	if err := api.Get(ctx, "topology", nil, &held); err != nil {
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
	err = api.Post(ctx, "topology", map[string]any{"signed": signed, "strand": strand}, &c.Plan)
	if refused, ok := errors.AsType[*apiclient.Refusal](err); ok && refused.Plan != nil {
		c.Plan = *refused.Plan
		return c, nil
	} else if err != nil {
		return nil, err
	}
	c.Applied, c.NotRemembered = true, operator.Remember(signed)
	// The node may run a version that this program cannot read, and then there is nothing to compare.
	if before, err := federation.ReadVersion(held.Current); err == nil {
		c.typeChanges = topology.StreamChanges(before.Topology, c.Version.Topology)
	}
	return c, nil
}
