package federation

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
	State           string `json:"state"` // alive, unreachable, left or unknown
	Address         string `json:"address,omitempty"`
	Via             string `json:"via,omitempty"` // the neighbour that its traffic goes to
	TopologyVersion uint64 `json:"topology_version"`
	TopologyHash    string `json:"topology_hash,omitempty"`
}

// LinkStatus is the state of the link to one neighbour.
type LinkStatus struct {
	Peer          string  `json:"peer"`
	State         string  `json:"state"`               // up or down
	Transport     string  `json:"transport,omitempty"` // quic or tcp, while it is up
	ForSeconds    float64 `json:"for_seconds"`
	RTTMillis     float64 `json:"rtt_ms"`
	SentBytes     int64   `json:"sent_bytes"`
	ReceivedBytes int64   `json:"received_bytes"`
	SentMessages  int64   `json:"sent_messages"` // each counted once, however many sites it is for
	Stripes       int     `json:"stripes"`       // the connections that this end sends on; 0 while it is down
	Compressing   bool    `json:"compressing"`   // this end has lately sent a compressed batch
	TCPStripe     bool    `json:"tcp_stripe"`    // a busy, short QUIC link has its batches on TCP
	Drops         int     `json:"drops"`         // times it went down since this node started
	LastError     string  `json:"last_error,omitempty"`
}

// Backlog is what waits here for one destination, which has not acknowledged it.
type Backlog struct {
	To       string        `json:"to"` // empty for work whose destination is yet to be chosen
	Messages int64         `json:"messages"`
	Bytes    int64         `json:"bytes"`
	Lanes    []LaneBacklog `json:"lanes"`
}

// LaneBacklog is one lane's share of a Backlog. At the origin,
// Accepted = Delivered + Dropped + Skipped + Released + Messages.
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
	Released      int64   `json:"released"` // taken back when the destination was retired
	Rejected      int64   `json:"rejected"` // refused to their publishers, and never accepted
}

// Arrivals counts what one lane of one origin has brought to this site.
type Arrivals struct {
	From     string `json:"from"`
	Lane     string `json:"lane"`
	Received int64  `json:"received"`
	Dropped  int64  `json:"dropped"` // skipped by the origin under a backlog rule
	Lost     int64  `json:"lost"`    // acknowledged by this site on a disk that it no longer has
}

// Problem is something that an operator should know.
type Problem struct {
	Code    string `json:"code"`
	Site    string `json:"site,omitempty"`
	Message string `json:"message"`
}
