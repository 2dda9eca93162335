// Package monitor says how a site's lanes and links are doing. The Monitor watches every backlog for progress,
// asks neighbours when it sees none, and builds the site's Status. The Survey collects other sites' reports.
//
// Both only read the lane engine, the traffic driver and the mesh. Health means acknowledged
// progress, never silence. An idle site runs no timer, and a network that nobody looks at sends no reports.
package monitor

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/federation/internal/traffic"
	"github.com/ferrymq/ferry/store"
)

// Config connects a Monitor to its site.
type Config struct {
	Store   *store.Store
	Engine  *lanes.Engine
	Traffic *traffic.Driver
	Mesh    *mesh.Mesh
}

// Monitor follows the progress of every backlog. Its state belongs to the store's lock.
type Monitor struct {
	site    string
	store   *store.Store
	engine  *lanes.Engine
	traffic *traffic.Driver
	mesh    *mesh.Mesh

	started, scannedAt time.Time
	outboxes           map[lanes.OutboxID]*outboxState
	neighbours         map[string]*neighbour
	// lastLive holds when a working path last led to each site, and the zero time while one does.
	lastLive map[string]time.Time
	cameLive map[string]time.Time // when the present one began to
	// hostQuotas gives the broker's limits on the disk. It may be nil.
	hostQuotas func(*store.Tx) []Quota
}

// New returns a monitor that answers its neighbours' progress checks from now on.
func New(config Config) *Monitor {
	m := &Monitor{
		site: config.Traffic.Site, store: config.Store, engine: config.Engine, traffic: config.Traffic, mesh: config.Mesh,
		started: time.Now(), outboxes: map[lanes.OutboxID]*outboxState{}, neighbours: map[string]*neighbour{},
		lastLive: map[string]time.Time{}, cameLive: map[string]time.Time{},
	}
	rpc.HandleJSON(m.mesh.Calls, checkTopic, m.answerCheck)
	return m
}

// SetQuotas says what limits the broker puts on the disk.
func (m *Monitor) SetQuotas(_ *store.Tx, quotas func(*store.Tx) []Quota) { m.hostQuotas = quotas }
