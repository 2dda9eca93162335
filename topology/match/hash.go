package match

import (
	"fmt"
	"math"
	"strconv"
)

// ChoosesOne reports whether a type of exchange gives each message to only one of its bindings.
func ChoosesOne(exchangeType string) bool {
	return exchangeType == HashType || exchangeType == RandomType
}

// HashProperties lists the properties that a consistent-hash exchange may hash in place of the routing key.
func HashProperties() []string { return []string{"correlation_id", "message_id", "timestamp"} }

// Weight reads the key of a binding to a consistent-hash exchange. For a key that is no weight, it gives 1 and false.
func Weight(key string) (weight int, ok bool) {
	if number, err := strconv.ParseInt(key, 10, 32); err == nil && number > 0 {
		return int(number), true
	}
	return 1, false
}

// HashInput is what a consistent-hash exchange hashes: a header or property if it names one, and otherwise the key.
// Messages that lack the field all hash alike.
func HashInput(field, key string, fields Fields) string {
	if field == "" {
		return key
	}
	if fields == nil {
		return ""
	}
	switch value := fields.Field(field).(type) {
	case nil:
		return ""
	case string:
		return value
	default:
		return fmt.Sprint(value)
	}
}

// HashScore ranks one binding for a message, and the highest wins. This is weighted rendezvous hashing: the result does not
// depend on the order of binding, and a binding that comes or goes moves only its own share of the keys.
// Changing it would move keys between queues at an upgrade.
func HashScore(input, target, bindingKey string) float64 {
	weight, _ := Weight(bindingKey)
	uniform := (float64(Rendezvous(input, target)>>12) + 0.5) / (1 << 52)
	return float64(weight) / -math.Log(uniform)
}

// Rendezvous hashes a key together with one of the names that compete for it.
func Rendezvous(key, name string) uint64 { return mix(fnv1a(key) ^ mix(fnv1a(name))) }

func fnv1a(text string) uint64 {
	hash := uint64(14695981039346656037)
	for i := range len(text) {
		hash = (hash ^ uint64(text[i])) * 1099511628211
	}
	return hash
}

// mix is SplitMix64's output function. Without it, names that differ only in their last letter would not score independently.
func mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
