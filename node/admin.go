package node

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/forward/transform"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/topology"
)

// The types of the admin operations. Their JSON is what the command line prints with --json.
type (
	Status        = status.Status    // a site as it sees itself and the network
	Listeners     = status.Listeners // the addresses that a node has bound
	QueueStatus   = status.Queue
	LimitStatus   = status.Limit
	Damaged       = status.Damaged
	Subscription  = status.Subscription
	ReplicaStatus = status.Replica

	Plan          = admin.Plan  // what a new topology would change
	Probe         = admin.Probe // the message that Trace pretends to publish
	Trace         = admin.Trace
	ParkedMessage = admin.ParkedMessage
	ParkedFilter  = admin.ParkedFilter
	ParkedResult  = admin.ParkedResult
)

// These tell the simulator what shovels' jq programs do.
type (
	TransformObserver = transform.Observer
	TransformReport   = transform.Report
)

// ErrStranded is the error of an Apply that would strand messages, and was not allowed to.
var ErrStranded = admin.ErrStranded

// ErrNotLeader is the error of an operation at a replica that does not run its site's broker just now. Over HTTP, any replica will do.
var ErrNotLeader = errors.New("this replica is not the site's leader")

func (n *Node) site() (*admin.Site, error) {
	if s := n.service.Load(); s != nil {
		return s.admin, nil
	}
	return nil, ErrNotLeader
}

// Status reports the site's state. It never waits for the network. A follower knows only its replicas and their problems.
func (n *Node) Status() Status {
	for {
		if site, err := n.site(); err == nil {
			return site.Status()
		}
		if r := n.replica.Load(); r != nil { // or else the site has just shrunk to this machine
			return r.localStatus()
		}
	}
}

// Survey is Status with the reports of the other sites, or of the one that is named. It waits a few seconds for them.
func (n *Node) Survey(ctx context.Context, site string) Status {
	if here, err := n.site(); err == nil {
		return here.Survey(ctx, site)
	}
	return n.Status()
}

// Audit compares what each site has sent with what the others have received.
func (n *Node) Audit(ctx context.Context) (federation.Audit, error) {
	site, err := n.site()
	if err != nil {
		return federation.Audit{}, err
	}
	return site.Audit(ctx)
}

// Trace shows where a message would go, without delivering one.
func (n *Node) Trace(ctx context.Context, p Probe) (Trace, error) {
	site, err := n.site()
	if err != nil {
		return Trace{}, err
	}
	return site.Trace(ctx, p)
}

// Versions returns the signed topology in force, and the one before it or nil.
func (n *Node) Versions() (current, previous []byte) {
	if site, err := n.site(); err == nil {
		return site.Versions()
	}
	return nil, nil
}

// Admissions returns the signed records of the sites that have joined by invitation, for the operator's next version.
func (n *Node) Admissions() [][]byte {
	if site, err := n.site(); err == nil && site.Member != nil {
		return site.Member.Admissions()
	}
	return nil
}

// Plan compares a topology with the one in force, and with what each site within reach holds. It waits a few seconds for them.
func (n *Node) Plan(after *topology.Topology) (Plan, error) {
	site, err := n.site()
	if err != nil {
		return Plan{}, err
	}
	return site.Plan(context.Background(), after)
}

// Apply adopts a signed topology. Unless strand is set, it refuses one that would strand messages.
func (n *Node) Apply(ctx context.Context, signed []byte, strand bool) (Plan, error) {
	site, err := n.site()
	if err != nil {
		return Plan{}, err
	}
	return site.Apply(ctx, signed, strand)
}

// Parked returns up to limit of the chosen parked messages, oldest first, and how many there are.
func (n *Node) Parked(filter ParkedFilter, limit int) (messages []ParkedMessage, total int) {
	if site, err := n.site(); err == nil {
		return site.Parked(filter, limit)
	}
	return nil, 0
}

// ReplayParked tries again to place the chosen messages.
func (n *Node) ReplayParked(ctx context.Context, filter ParkedFilter) (ParkedResult, error) {
	site, err := n.site()
	if err != nil {
		return ParkedResult{}, err
	}
	return site.ReplayParked(ctx, filter)
}

// DiscardParked deletes the chosen messages.
func (n *Node) DiscardParked(ctx context.Context, filter ParkedFilter) (ParkedResult, error) {
	site, err := n.site()
	if err != nil {
		return ParkedResult{}, err
	}
	return site.DiscardParked(ctx, filter)
}

// PauseLink stops messages on the link to a neighbour, for a while.
func (n *Node) PauseLink(ctx context.Context, peer string, duration time.Duration) error {
	site, err := n.site()
	if err != nil {
		return err
	}
	return site.PauseLink(ctx, peer, duration)
}

// CapLink limits each direction of the link to a neighbour, for a while.
func (n *Node) CapLink(ctx context.Context, peer string, bitsPerSecond int64, duration time.Duration) error {
	site, err := n.site()
	if err != nil {
		return err
	}
	return site.CapLink(ctx, peer, bitsPerSecond, duration)
}

// ResumeLink ends a link's pause and its cap.
func (n *Node) ResumeLink(ctx context.Context, peer string) error {
	site, err := n.site()
	if err != nil {
		return err
	}
	return site.ResumeLink(ctx, peer)
}

// SetLimit overrides a limit until it is set to "default", as "ferry limits" does.
func (n *Node) SetLimit(ctx context.Context, vhost, name, value string) error {
	site, err := n.site()
	if err != nil {
		return err
	}
	return site.Limits.Set(ctx, vhost, name, value)
}

// Backup writes an archive of the running site. Unless dataOnly is set, it includes the site's private key.
func (n *Node) Backup(ctx context.Context, to io.Writer, dataOnly bool) error {
	site, err := n.site()
	if err != nil {
		return err
	}
	return site.Backup(ctx, to, dataOnly)
}

// LogLevel is the least level that the node logs.
func (n *Node) LogLevel() slog.Level { return n.log.Level() }

// SetLogLevel overrides the level of Config.Logger until the node stops.
func (n *Node) SetLogLevel(level slog.Level) { n.log.SetLevel(level) }
