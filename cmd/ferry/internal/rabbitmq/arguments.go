package rabbitmq

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// publicArguments are those whose text is known to be no secret.
var publicArguments = []string{
	"alternate-exchange", "hash-header", "hash-property", "x-delayed-type", "x-overflow", "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy",
	"x-max-age", "x-queue-mode", "x-queue-master-locator", "x-queue-leader-locator", "x-ha-policy", "x-dispatch", "x-group-by", "x-durability",
}

// clientArguments writes down the exported arguments where the entry's options do not say the same,
// so that clients may go on declaring them and tools see no change.
func (t *translation) clientArguments() {
	if t.standard() || maps.EqualFunc(t.arguments, t.implied, func(given any, implied string) bool { return plain(given) == implied }) {
		return
	}
	var fields []string
	if t.kind == queueKind {
		fields = append(fields, "x-queue-type = "+quote(t.flavour))
	}
	for _, name := range t.arguments.keys() {
		fields = append(fields, bareKey(name)+" = "+formatArgument(name, t.arguments[name]))
	}
	t.set("client_arguments", inline(fields))
}

// plain formats a value so that 60000, "60000" and 6e4 are alike.
func plain(value any) string {
	if whole, ok := asInteger(value); ok {
		return strconv.FormatInt(whole, 10)
	}
	return fmt.Sprint(value)
}

// formatArgument writes "*", which stands for any value, for one that could be a secret or that TOML cannot say.
func formatArgument(name string, value any) string {
	key := strings.TrimPrefix(name, "x-")
	if _, whole := asInteger(value); whole && key != name && (slices.Contains(limitKeys, key) || key == "max-priority") {
		return plain(value)
	}
	spelt, ok := headerValue(value)
	if _, isText := value.(string); !ok || isText && !slices.Contains(publicArguments, name) {
		return `"*"`
	}
	return spelt
}
