package broker

import (
	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// These names have moved, and are kept only until their users have followed.
type (
	Plan               = vhosts.Plan
	Queue              = vhosts.Queue
	Scope              = vhosts.Scope
	QueueDetails       = vhosts.QueueDetails
	BindingDetails     = vhosts.BindingDetails
	ExchangeDetails    = vhosts.ExchangeDetails
	SubscriptionStatus = vhosts.SubscriptionStatus
	UnroutedRule       = vhosts.UnroutedRule
	Totals             = vhosts.Totals
	QueueStatus        = vhosts.QueueStatus
	QueueInfo          = vhosts.QueueInfo
	Observer           = vhosts.Observer
	Forwarder          = vhosts.Forwarder
	Permit             = acl.Permit
	Permits            = acl.Permits
	Access             = acl.Access
	Leak               = acl.Leak
)

// As above.
const (
	FromClient   = vhosts.FromClient
	FromCommit   = vhosts.FromCommit
	StepBindings = vhosts.StepBindings
	Undeclared   = vhosts.Undeclared
	ParkUnrouted = vhosts.ParkUnrouted
	DropUnrouted = vhosts.DropUnrouted
	NoDemand     = vhosts.NoDemand
	Configure    = acl.Configure
	Read         = acl.Read
	Write        = acl.Write
)

// Fleeting has moved too.
var Fleeting = vhosts.Fleeting
