package topology

import (
	"encoding/json"

	"github.com/ferrymq/ferry/topology/internal/drawing"
)

// Layout is Graph's picture as JSON, with the sites and their labels. The console draws from it,
// and its fields may change in any release. It holds nothing about users.
func (t *Topology) Layout() ([]byte, error) {
	type site struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
		Relay  bool              `json:"relay"`
	}
	layout := struct {
		Sites []site           `json:"sites"`
		Links drawing.Placed   `json:"links"`
		Flows []drawing.Placed `json:"flows"`
	}{Links: drawing.Place(t.linkPanel()), Flows: []drawing.Placed{}}
	for _, s := range t.sites.All() {
		layout.Sites = append(layout.Sites, site{s.Name, s.Labels, s.Relay})
	}
	for _, panel := range t.flowPanels() {
		layout.Flows = append(layout.Flows, drawing.Place(panel))
	}
	return json.Marshal(layout)
}
