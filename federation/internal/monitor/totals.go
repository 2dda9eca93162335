package monitor

// Totals are a site's sums, which stay whole when the lists of its report are cut short. Counts of what has happened start again with the node.
// Zeros are left out, since a report may cross a metered link.
type Totals struct {
	NotReady      bool               `json:"not_ready,omitempty"`
	DiskFull      bool               `json:"disk_full,omitempty"`
	FreeBytes     *int64             `json:"free_bytes,omitempty"` // on the disk, before its reserve
	ResidentBytes int64              `json:"resident_bytes,omitempty"`
	LimitShares   map[string]float64 `json:"limit_shares,omitempty"` // the greatest share of each limit that the node or any vhost uses
	Connections   map[string]int     `json:"connections,omitempty"`  // by protocol

	Queues  int `json:"queues,omitempty"`
	Deepest int `json:"deepest,omitempty"` // ready messages in the queue that has most
	Depth

	Published     int64            `json:"published,omitempty"`
	Unrouted      int64            `json:"unrouted,omitempty"` // of those
	Delivered     int64            `json:"delivered,omitempty"`
	Acked         int64            `json:"acked,omitempty"`
	Refused       int64            `json:"refused,omitempty"`
	Removed       map[string]int64 `json:"removed,omitempty"` // by reason
	ParkedDropped int64            `json:"parked_dropped,omitempty"`

	Backlog      int64 `json:"backlog,omitempty"` // messages, counted once for each destination
	Relayed      int64 `json:"relayed,omitempty"`
	RelayedBytes int64 `json:"relayed_bytes,omitempty"`
	Arrived      int64 `json:"arrived,omitempty"`
	Lost         int64 `json:"lost,omitempty"`

	Term     uint64          `json:"term,omitempty"`
	Replicas []ReplicaReport `json:"replicas,omitempty"`
}

// Depth is what one queue holds, or all of them.
type Depth struct {
	Ready     int `json:"ready,omitempty"`
	Unacked   int `json:"unacked,omitempty"`
	Waiting   int `json:"waiting,omitempty"`
	Delayed   int `json:"delayed,omitempty"`
	Consumers int `json:"consumers,omitempty"`
}

// QueueReport is one lasting queue.
type QueueReport struct {
	Vhost  string `json:"vhost"`
	Name   string `json:"name"`
	Stream bool   `json:"stream,omitempty"` // it keeps its messages whether or not they are read
	Bytes  int64  `json:"bytes,omitempty"`
	Depth
	Dropped   int64 `json:"dropped,omitempty"` // for their age, or to keep within a limit
	Discarded int64 `json:"discarded,omitempty"`
}

// ReplicaReport is one machine of a replicated site.
type ReplicaReport struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	LagBytes int64  `json:"lag_bytes,omitempty"`
}
