package status

// Transform is a shovel that has, or had, a jq program at this site.
type Transform struct {
	Shovel  string `json:"shovel"` // its lane
	State   string `json:"state"`
	Waiting int64  `json:"waiting"` // for the program, or in open windows
	TransformCounts
}

// The states of a transform.
const (
	TransformIsRunning = "running"
	TransformIsPaused  = "paused"  // the node died inside the program
	TransformIsStuck   = "stuck"   // in one step, although it has been told to stop
	TransformIsRemoved = "removed" // the topology gives the shovel no program now
)

// TransformCounts is what a shovel's programs have ever done. Each input is counted in one of the first five.
type TransformCounts struct {
	Transformed int64 `json:"transformed"` // gave outputs
	Filtered    int64 `json:"filtered"`    // gave none
	Merged      int64 `json:"merged"`      // went into the outputs of a later message in their window
	Failed      int64 `json:"failed"`      // were parked
	Dropped     int64 `json:"dropped"`     // by the backlog's drop-oldest, before the program ran

	Outputs     int64 `json:"outputs"`
	BytesIn     int64 `json:"bytes_in"` // of bodies, leaving out inputs that failed or were dropped
	BytesOut    int64 `json:"bytes_out"`
	Forgotten   int64 `json:"forgotten"`    // values of $last that were let go for lack of room
	ClosedEarly int64 `json:"closed_early"` // windows that were full
}
