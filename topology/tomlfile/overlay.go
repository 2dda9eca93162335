package tomlfile

import (
	"maps"
	"slices"
)

// Over returns this table with the keys of another that it lacks. Tables within both are joined in the same way.
// Each value keeps its own line. If either is no table, the result is this value.
func (v Value) Over(base Value) Value {
	own, isTable := v.raw.(map[string]any)
	inherited, baseIsTable := base.raw.(map[string]any)
	if !isTable || !baseIsTable {
		return v
	}
	raw, at := maps.Clone(inherited), &position{line: v.Line(), keys: map[string]*position{}, order: slices.Clone(base.at.order)}
	for key := range inherited {
		at.keys[key] = base.Get(key).at
	}
	for _, key := range v.at.order {
		if _, known := inherited[key]; !known {
			at.order = append(at.order, key)
		}
	}
	for key := range own {
		joined := v.Get(key).Over(base.Get(key))
		raw[key], at.keys[key] = joined.raw, joined.at
	}
	return Value{doc: v.doc, name: v.name, raw: raw, at: at}
}
