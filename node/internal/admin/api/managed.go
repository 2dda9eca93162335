package api

import "net/http"

func (h handlers) getManaged(*http.Request) (any, error) {
	sites := []string{}
	if h.Member != nil {
		sites = append(sites, h.Member.Current().Topology.Managed(h.Name())...)
	}
	return map[string]any{"sites": sites}, nil
}
