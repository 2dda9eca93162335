package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func transformsTable(s node.Status) *output.Table {
	table := output.NewTable("JQ OF SHOVEL", "STATE", "WAITING", "TRANSFORMED", "FILTERED", "MERGED", "FAILED", "OUTPUTS", "IN", "OUT", "DETAIL")
	for _, t := range s.Transforms {
		var details []string
		if t.Dropped > 0 {
			details = append(details, fmt.Sprintf("%d dropped by drop-oldest", t.Dropped))
		}
		if t.ClosedEarly > 0 {
			details = append(details, output.Count(t.ClosedEarly, "full window")+" closed early")
		}
		if t.Forgotten > 0 {
			details = append(details, "$last forgotten for "+output.Count(t.Forgotten, "key"))
		}
		table.Add(t.Shovel, t.State, t.Waiting, t.Transformed, t.Filtered, t.Merged, t.Failed, t.Outputs,
			output.Bytes(t.BytesIn), output.Bytes(t.BytesOut), strings.Join(details, "; "))
	}
	return table
}

// printTransformed accounts for the messages that shovels' programs kept from the lanes.
func printTransformed(out io.Writer, sites []federation.Kept) {
	var sum federation.Kept
	for _, k := range sites {
		sum.Filtered, sum.Merged = sum.Filtered+k.Filtered, sum.Merged+k.Merged
		sum.TransformWaiting, sum.TransformDropped = sum.TransformWaiting+k.TransformWaiting, sum.TransformDropped+k.TransformDropped
	}
	if sum != (federation.Kept{}) {
		fmt.Fprintf(out, "Before those, in shovels' jq programs: %d filtered, %d merged, %d waiting, %d dropped by drop-oldest.\n",
			sum.Filtered, sum.Merged, sum.TransformWaiting, sum.TransformDropped)
	}
}
