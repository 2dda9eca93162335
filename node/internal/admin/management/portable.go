package management

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// RabbitMQ gives up a whole import at the first thing that it refuses, but passes over fields that it does not know.
// So an export puts what only Ferry takes in fields of its own, from which Ferry reads it back.
const (
	ownArguments = "ferry_arguments"
	ownHash      = "ferry_password_hash"
)

// queueTypesFor has the arguments that RabbitMQ 4.2 takes on some types of queue, and refuses on the others.
var queueTypesFor = map[string][]string{
	"x-max-priority": {classic}, "x-queue-mode": {classic}, "x-queue-version": {classic}, "x-queue-master-locator": {classic},

	"x-delivery-limit": {routing.Quorum}, "x-dead-letter-strategy": {routing.Quorum}, "x-quorum-initial-group-size": {routing.Quorum},
	"x-max-in-memory-length": {routing.Quorum}, "x-max-in-memory-bytes": {routing.Quorum},

	"x-initial-cluster-size": {routing.Stream}, "x-stream-max-segment-size-bytes": {routing.Stream}, "x-stream-filter-size-bytes": {routing.Stream},
}

// exportQueue describes a queue so that declaring it elsewhere has the same effect.
func exportQueue(q vhosts.QueueDetails) object {
	arguments := q.Arguments()
	if q.Declared {
		arguments = overlay(arguments, q.Spec.Options())
	}
	var common, own props.Table
	for _, argument := range arguments {
		if types := queueTypesFor[argument.Name]; types == nil || slices.Contains(types, queueType(q.Spec)) {
			common = append(common, argument)
		} else {
			own = append(own, argument)
		}
	}
	fields := defineQueue(q, common)
	if own != nil {
		fields[ownArguments] = translate.ToJSON(own)
	}
	return fields
}

func exportExchange(e vhosts.ExchangeDetails) object {
	fields := defineExchange(e)
	fields["arguments"] = translate.ToJSON(overlay(e.Arguments(), e.Spec.Options()))
	return fields
}

// exportUser leaves a user whose hash RabbitMQ cannot read with no password there.
func exportUser(user object) object {
	if algorithm, _ := user["hashing_algorithm"].(string); algorithm != "" && !strings.HasPrefix(algorithm, "rabbit_") {
		user[ownHash], user["password_hash"] = user["password_hash"], ""
		delete(user, "hashing_algorithm")
	}
	return user
}

func overlay(base, top props.Table) props.Table {
	for _, field := range top {
		base = base.Set(field.Name, field.Value)
	}
	return base
}
