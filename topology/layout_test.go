package topology

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/drawing"
)

func TestLayoutNamesTheLanesOfEachEdgeAndNoUser(t *testing.T) {
	text, err := mustParse(t, `network = "n"
site.hub.address = "127.0.0.1:1"
site."shop-{1..9}".labels = { role = "shop" }
[[queue]]
name = "returns"
[[federation]]
exchange = "amq.topic"
from = "role=shop"
to = "hub"
[[shovel]]
name = "returns-in"
from = { site = "role=shop", queue = "returns" }
to = { site = "hub", queue = "returns" }
[[user]]
name = "till"
`).Layout()
	equal(t, err, nil)
	var layout struct{ Flows []drawing.Placed }
	equal(t, json.Unmarshal(text, &layout), nil)
	var lanes []string
	for _, panel := range layout.Flows {
		for _, edge := range panel.Edges {
			equal(t, len(panel.Boxes[edge.From].Sites), 9)
			lanes = append(lanes, edge.Lanes...)
		}
	}
	equal(t, lanes, []string{"exchange:amq.topic", "returns-in"})
	equal(t, strings.Contains(string(text), "till"), false)
}
