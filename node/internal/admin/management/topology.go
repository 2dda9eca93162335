package management

import (
	"net/http"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

// topologyOnly says, by the first segment of a path, what to change in place of a write that RabbitMQ's API would make.
var topologyOnly = map[string]string{
	"users":             "a [[user]]",
	"permissions":       `the permissions of a [[user]]`,
	"topic-permissions": `the "topics" in the permissions of a [[user]]`,
	"user-limits":       "a [[limit]]",
	"vhost-limits":      "a [[limit]]",
	"vhosts":            `the "vhost" of a [[queue]] or an [[exchange]]`,
	"policies":          "the options of a [[queue]] or an [[exchange]], or a [[federation]]",
	"operator-policies": "the options of a [[queue]], or a [[limit]]",
	"parameters":        "a [[federation]] or a [[shovel]]",
	"global-parameters": "a site's labels",
	"cluster-name":      "a site's name",
}

// refuseTopologyWrite answers a write that only the topology can make. It returns nil for any other request.
func (r *request) refuseTopologyWrite(section string) error {
	instead := topologyOnly[section]
	if instead == "" || r.Method != http.MethodPut && r.Method != http.MethodPost && r.Method != http.MethodDelete {
		return nil
	}
	if _, err := httpapi.Admit(r.site.Gate, auth.Client, r.Request); err != nil {
		return err
	}
	// Tools show the reason of a 400, and take a 404 to mean that there was nothing to delete.
	return fail(http.StatusBadRequest, "bad_request",
		"in Ferry only the topology can change "+section+": edit "+instead+` in the topology file, and run "ferry apply"`)
}
