package node

import "github.com/ferrymq/ferry/node/internal/access"

func accessSettings() []setting { return tlsSettings() }

func (n *Node) openGate() error {
	n.gate = access.New(n.broker)
	return nil
}

func (n *Node) reportAccess(problem func(code, format string, args ...any)) {
	n.reportCertificate(problem)
}
