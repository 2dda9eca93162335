package message

import "github.com/ferrymq/ferry/node/internal/props"

// StampCache holds the headers that tell a consumer where a message came from.
type StampCache map[string][]byte

const maxCachedStamps = 4096

// Headers gives the encoded fields for a path, or nil for a message that was published here.
func (c *StampCache) Headers(path []byte) []byte {
	if len(path) == 0 {
		return nil
	}
	if fields, ok := (*c)[string(path)]; ok {
		return fields
	}
	var sites []any
	for _, site := range Names(path) {
		sites = append(sites, site)
	}
	if len(sites) == 0 {
		return nil
	}
	if *c == nil || len(*c) >= maxCachedStamps {
		*c = StampCache{}
	}
	fields := props.AppendFields(nil, props.Table{
		{Name: "x-ferry-origin", Value: sites[0]},
		{Name: "x-ferry-path", Value: sites},
	})
	(*c)[string(path)] = fields
	return fields
}
