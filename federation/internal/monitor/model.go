package monitor

import "time"

// Status is one member's view of the network.
type Status struct {
	Topology TopologyStatus `json:"topology"`
	Sites    []SiteStatus   `json:"sites"` // this site too
	Links    []LinkStatus   `json:"links"`
	Backlogs []Backlog      `json:"backlogs"` // of messages that started here
	Relayed  []Backlog      `json:"relayed"`  // copies held on behalf of other sites
	Arrivals []Arrivals     `json:"arrivals"`
	Problems []Problem      `json:"problems"`
}

// TopologyStatus names the topology version in force.
type TopologyStatus struct {
	Version uint64 `json:"version"`
	Hash    string `json:"hash"`
}

// SiteStatus is what is known of one site.
type SiteStatus struct {
	Name            string `json:"name"`
	State           string `json:"state"` // alive, unreachable, left, unknown or "not installed"
	Address         string `json:"address,omitempty"`
	Via             string `json:"via,omitempty"` // the neighbour that its traffic goes to
	TopologyVersion uint64 `json:"topology_version"`
	TopologyHash    string `json:"topology_hash,omitempty"`
	// Health is the worst severity among the problems that are its fault, or else "ok". Without a fresh report it is "unknown", "away" or "not installed".
	Health string `json:"health"`
	// HeardSeconds is how long ago a working path last led there: 0 while one does, and nil if none has since this node started.
	HeardSeconds *float64    `json:"heard_seconds,omitempty"`
	Report       *SiteReport `json:"report,omitempty"` // nil for this site, and for one that has not answered

	OfflineSeconds float64 `json:"offline_seconds,omitempty"` // how long it may be out of reach
	Away           bool    `json:"away,omitempty"`            // it is out of reach within that time, or is behind a relay that is
	Behind         string  `json:"behind,omitempty"`          // the lost relay that cuts it off
}

// SiteReport is what another site last said of itself. Its own times are as they were then.
type SiteReport struct {
	AgeSeconds float64       `json:"age_seconds"` // since it was asked, on the asker's monotonic clock
	Stale      bool          `json:"stale"`       // too old to go by, or the site is out of reach
	Release    string        `json:"release"`     // of Ferry
	DiskBytes  int64         `json:"disk_bytes"`
	Parked     int64         `json:"parked"`
	Links      []LinkStatus  `json:"links"`
	Backlogs   []Backlog     `json:"backlogs"`
	Relayed    []Backlog     `json:"relayed"`
	Arrivals   []Arrivals    `json:"arrivals"`
	Problems   []Problem     `json:"problems"`
	Totals     *Totals       `json:"totals,omitempty"`
	Queues     []QueueReport `json:"queues,omitempty"`
	Omitted    int           `json:"omitted"` // the least pressing entries of long lists, left out unless the site is asked by name
}

// LinkStatus is the state of the link to one neighbour.
type LinkStatus struct {
	Peer            string        `json:"peer"`
	State           string        `json:"state"`                   // up, paused or down
	Stalled         bool          `json:"stalled"`                 // it is up, and the neighbour takes nothing of what waits
	NotInstalled    bool          `json:"not_installed,omitempty"` // it is down because the neighbour has never joined
	Away            bool          `json:"away,omitempty"`          // it is down within the offline time of one of its ends
	Transport       string        `json:"transport,omitempty"`     // quic or tcp, while it is up
	ForSeconds      float64       `json:"for_seconds"`
	RTTMillis       float64       `json:"rtt_ms"`
	SentBytes       int64         `json:"sent_bytes"`
	ReceivedBytes   int64         `json:"received_bytes"`
	SentMessages    int64         `json:"sent_messages"` // each counted once, however many sites it is for
	Stripes         int           `json:"stripes"`       // the connections that this end sends on; 0 while it is down
	Compressing     bool          `json:"compressing"`   // this end has lately sent a compressed batch
	TCPStripe       bool          `json:"tcp_stripe"`    // a busy, short QUIC link has its batches on TCP
	Drops           int           `json:"drops"`         // times it went down since this node started
	LastError       string        `json:"last_error,omitempty"`
	MaxDelaySeconds float64       `json:"max_delay_seconds,omitempty"` // how long messages that are not urgent may wait to share a packet
	Pause           *LinkOverride `json:"pause,omitempty"`
	Cap             *LinkOverride `json:"cap,omitempty"`
	// These wait to cross it: messages that started here, and copies held for other sites.
	BacklogMessages int64 `json:"backlog_messages,omitempty"`
	RelayedMessages int64 `json:"relayed_messages,omitempty"`
}

// Backlog is what waits here for one destination, which has not acknowledged it.
type Backlog struct {
	To            string        `json:"to"`             // empty for work whose destination is yet to be chosen
	Via           string        `json:"via,omitempty"`  // the neighbour that its messages wait to go to
	Away          bool          `json:"away,omitempty"` // the destination is out of reach within an offline time
	Messages      int64         `json:"messages"`
	Bytes         int64         `json:"bytes"`
	OldestSeconds float64       `json:"oldest_seconds"`
	Lanes         []LaneBacklog `json:"lanes"`
	Pace
}

// Pace is how a backlog moves. Its rates cover about the last ten seconds.
type Pace struct {
	// State is empty, moving, "not installed" (its site has never joined), unreachable (no working path), paused, refused (the next site is full) or stalled.
	State          string  `json:"state"`
	DrainPerSecond float64 `json:"drain_per_second"` // messages acknowledged
	FillPerSecond  float64 `json:"fill_per_second"`  // messages added
	// EmptySeconds is set while it shrinks. FullSeconds is set while it grows towards its limit or the end of the disk.
	EmptySeconds *float64 `json:"empty_in_seconds,omitempty"`
	FullSeconds  *float64 `json:"full_in_seconds,omitempty"`
}

// LaneBacklog is one lane's share of a Backlog. At the origin,
// Accepted = Delivered + Dropped + Skipped + Released + Damaged + Messages.
type LaneBacklog struct {
	Origin        string  `json:"origin"`
	Lane          string  `json:"lane"`
	Messages      int64   `json:"messages"`
	Bytes         int64   `json:"bytes"`
	MaxBytes      int64   `json:"max_bytes,omitempty"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Accepted      int64   `json:"accepted"`
	Delivered     int64   `json:"delivered"`
	Dropped       int64   `json:"dropped"`  // skipped under a backlog rule, and the destination did miss them
	Skipped       int64   `json:"skipped"`  // skipped, and the destination has yet to say whether they reached it
	Trimmed       int64   `json:"trimmed"`  // of the dropped and the skipped, those that max_age or drop-oldest removed
	Released      int64   `json:"released"` // taken back when the destination was retired
	Damaged       int64   `json:"damaged"`  // lost to this site's disk, and the destination has been told
	Rejected      int64   `json:"rejected"` // refused to their publishers, and never accepted
	Pace

	inFlight bool // all of it is so new that it is merely on its way
}

// Arrivals counts what one lane of one origin has brought to this site.
type Arrivals struct {
	From     string `json:"from"`
	Lane     string `json:"lane"`
	Received int64  `json:"received"`
	Dropped  int64  `json:"dropped"` // skipped by the origin under a backlog rule
	Lost     int64  `json:"lost"`    // acknowledged by this site on a disk that it no longer has
	Damaged  int64  `json:"damaged"` // lost to the origin's disk
}

// Code is the type of a problem. Programs match on it, so a code never changes its meaning.
type Code string

// Problem is something that an operator should know.
type Problem struct {
	Code     Code   `json:"code"`
	Severity string `json:"severity"`       // critical or warning
	Site     string `json:"site,omitempty"` // the site that it is about
	Subject
	Message string `json:"message"` // the cause
	Action  string `json:"action"`  // what to do
	// ForSeconds is how long ago it began. Since says the same by the wall clock of the node that answers.
	ForSeconds float64   `json:"for_seconds"`
	Since      time.Time `json:"since,omitzero"`
	ReportedBy string    `json:"reported_by"`
	AgeSeconds float64   `json:"age_seconds"` // of the report that holds it; 0 for this site's own
	Stale      bool      `json:"stale"`
	// More counts the further problems with this code that a short report left out. In a report, MoreSites are the sites that they are about, and MoreSeconds their times.
	More        int       `json:"more,omitempty"`
	MoreSites   []string  `json:"more_sites,omitempty"`
	MoreSeconds []float64 `json:"more_seconds,omitempty"`

	// These are set where a status has merged what all sites observe into one problem for each cause.
	NoticedBy []string  `json:"noticed_by,omitempty"` // the other sites that see it
	CutOff    []string  `json:"cut_off,omitempty"`    // the sites that are out of reach behind this one
	Effects   []Problem `json:"effects,omitempty"`    // some of the other observations, with each code at least once
}

// Subject tells apart the problems that have one code and one site.
type Subject struct {
	Peer  string `json:"peer,omitempty"` // another site that is involved, such as the other end of the lane
	Lane  string `json:"lane,omitempty"`
	Vhost string `json:"vhost,omitempty"`
	Queue string `json:"queue,omitempty"`
	Name  string `json:"name,omitempty"` // of a limit, a subscription, a file or a topology version
}

// LinkOverride is an operator's pause or cap of a link.
type LinkOverride struct {
	By            string  `json:"by"` // the end where it was set
	LeftSeconds   float64 `json:"left_seconds"`
	BitsPerSecond int64   `json:"bits_per_second,omitempty"` // of a cap
}
