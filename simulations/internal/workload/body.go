package workload

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"
)

var (
	fieldNames = []string{"id", "sku", "amount", "quantity", "till", "clerk", "reading", "status", "trace", "zone", "batch", "weight"}
	words      = []string{"ok", "pending", "north", "south", "card", "cash", "open", "closed", "cold", "warm", "retry", "manual"}
)

// appendBody appends exactly size bytes of noise, or of JSON with varied names and values.
func appendBody(body []byte, size int, noise bool, random *rand.Rand) []byte {
	const longestField = 48
	if noise || size < len(`{"pad":""}`) {
		for len(body) < size {
			body = binary.LittleEndian.AppendUint64(body, random.Uint64())
		}
		return body[:size]
	}
	body = append(body, '{')
	for field := int64(0); len(body)+longestField < size; field++ {
		body = append(append(body, '"'), fieldNames[random.IntN(len(fieldNames))]...)
		body = append(strconv.AppendInt(body, field, 10), '"', ':')
		switch random.IntN(4) {
		case 0:
			body = strconv.AppendInt(body, random.Int64N(1_000_000), 10)
		case 1:
			body = strconv.AppendFloat(body, random.Float64()*1000, 'f', 3, 64)
		case 2:
			body = append(append(append(body, '"'), words[random.IntN(len(words))]...), '"')
		default:
			body = append(strconv.AppendUint(append(body, '"'), random.Uint64(), 16), '"')
		}
		body = append(body, ',')
	}
	body = append(body, `"pad":"`...)
	for len(body) < size-2 {
		body = append(body, byte('a'+random.IntN(26)))
	}
	return append(body, '"', '}')
}
