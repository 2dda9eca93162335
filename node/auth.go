package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

func accessSettings() []setting {
	return slices.Concat(tlsSettings(), []setting{
		{name: "user", read: func(c *Config, value tomlfile.Value) { c.Users = topology.ReadUsers(value) }},
		{name: "jwt", read: readJWT},
	})
}

func (n *Node) checkAccess() error {
	if len(n.config.Users) > 0 && !n.config.Standalone {
		return errors.New(`a site takes its users from the topology; move the [[user]] entries there from node.toml, and run "ferry apply"`)
	}
	if key, fault := n.config.JWT.check(); fault != "" {
		return fmt.Errorf("in the JWT settings, %q %s", key, fault)
	}
	return n.loadCertificate()
}

func (n *service) openGate() (err error) {
	if err := n.startIssuer(); err != nil {
		return err
	}
	n.gate = auth.New(n.broker)
	n.gate.Configure(n.config.Logger, n.issuer)
	for _, user := range n.config.Users {
		for _, permission := range user.Permissions {
			n.broker.Vhosts.AddVhost(permission.Vhost)
		}
	}
	n.store.Update(func(tx *store.Tx) { err = n.gate.SetUsers(tx, n.config.Users) })
	return err
}
