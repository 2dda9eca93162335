package broker

import "github.com/ferrymq/ferry/node/internal/vhosts"

// These names have moved, and are kept only until their users have followed.
type (
	Scope        = vhosts.Scope
	QueueDetails = vhosts.QueueDetails
	Totals       = vhosts.Totals
)
