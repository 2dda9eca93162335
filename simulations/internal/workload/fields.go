package workload

import (
	"encoding/json"
	"math/rand/v2"

	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// appendFields is appendBody for JSON that starts with given fields. It is longer than size only if those need it.
func appendFields(body []byte, size int, fields []scenario.Header, random *rand.Rand) []byte {
	drawn := map[string]any{}
	for _, field := range fields {
		drawn[field.Name] = field.Values[random.IntN(len(field.Values))]
	}
	text, _ := json.Marshal(drawn) // with a NaN it is empty, and so not JSON
	rest := size - len(text) + 1
	if len(text) == 0 || rest < len(`{"pad":""}`) {
		return append(body, text...)
	}
	return append(append(append(body, text[:len(text)-1]...), ','), appendBody(nil, rest, false, random)[1:]...)
}
