package endpoint

import (
	"cmp"
	"regexp"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// The SASL mechanisms with which a shovel can log in to Kafka.
const (
	SASLPlain    = "plain"
	SASLScram256 = "scram-sha-256"
	SASLScram512 = "scram-sha-512"
)

var (
	kafkaKeys = []string{"topic", "sasl"}
	topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
)

// ReadTopic reads the topic that a Kafka end names.
func ReadTopic(end tomlfile.Value) string {
	topic, ok := end.Require("topic", `"readings"`).Text()
	if ok && (!topicName.MatchString(topic) || topic == "." || topic == "..") {
		field.Refuse(end, "is not a name that Kafka allows", `use up to 249 letters, digits, ".", "_" and "-"`, "topic")
		return ""
	}
	return topic
}

// readSASL defaults to a mechanism that does not send the password itself.
func readSASL(end tomlfile.Value, b Broker) string {
	mechanism, _ := end.Get("sasl").Choice(SASLPlain, SASLScram256, SASLScram512)
	if b.PasswordFile == "" && b.PasswordEnv == "" {
		field.Refuse(end, "has no effect without a password", `put the user in the uri, and add "password_file" or "password_env"`, "sasl")
		return ""
	}
	return cmp.Or(mechanism, SASLScram256)
}
