package endpoint

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/internal/field"
)

// parseURI gives the protocol even with a fault, if it can tell.
func parseURI(text string) (b Broker, fault, fix string) {
	name, rest, _ := strings.Cut(text, "://")
	name, b.TLS = strings.CutSuffix(strings.ToLower(name), "s")
	known := slices.IndexFunc(schemes[:], func(s scheme) bool { return s.name == name })
	b.Protocol = Protocol(max(known, 0))
	scheme := schemes[b.Protocol]
	// Judged before parsing: a password with "/" or "#" in it would pass for a port and a vhost.
	if at := strings.LastIndex(text, "@"); at >= 0 && strings.Contains(strings.Replace(text[:at], "://", "", 1), ":") {
		return b, "holds a password, and every site gets a copy of this file", passwordFix + ` (any other "@" is written %40)`
	}
	if b.Protocol == HTTP && strings.Contains(text, "#") {
		return b, `has a "#", and what follows that is never sent`, "remove it, or write it as %23"
	}
	if b.Protocol != HTTP && strings.ContainsAny(text, "?#") {
		return b, `takes no options after "?" or "#"`, `remove them; TLS files go in "ca_file", "cert_file" and "key_file"`
	}
	if known < 0 {
		return b, "is not an AMQP, Kafka or HTTP address", uriFix
	}
	servers := []string{rest}
	if b.Protocol == Kafka {
		servers = strings.Split(rest, ",")
	}
	found := Broker{Protocol: b.Protocol, TLS: b.TLS, Vhost: field.DefaultVhost}
	for i, server := range servers {
		parsed, err := url.Parse(name + "://" + server)
		if err != nil || i > 0 && parsed.User != nil || strings.ContainsFunc(text, unicode.IsSpace) {
			return b, "is not a valid address", scheme.example
		}
		if servers[i], fault = scheme.hostPort(parsed, b.TLS); fault != "" {
			return b, fault, scheme.example
		}
		found.User = cmp.Or(found.User, parsed.User.Username())
		switch path := strings.TrimPrefix(parsed.Path, "/"); {
		case b.Protocol == HTTP:
			if found.Webhook, fault, fix = parseWebhookTarget(parsed); fault != "" {
				return b, fault, fix
			}
		case b.Protocol == AMQP:
			found.Vhost = cmp.Or(path, field.DefaultVhost)
		case path != "":
			return b, "has a path, which Kafka has no use for", `name the topic in "topic"`
		}
	}
	if len(found.Vhost) > field.MaxNameBytes || strings.ContainsFunc(found.Vhost+found.User, unicode.IsControl) {
		return b, "has a vhost of over 255 bytes, or a control character", scheme.example
	}
	found.Address = strings.Join(servers, ",")
	return found, "", ""
}

func (s scheme) hostPort(parsed *url.URL, secure bool) (address, fault string) {
	if parsed.Hostname() == "" || strings.Contains(parsed.Hostname(), ":") && !strings.HasPrefix(parsed.Host, "[") {
		return "", "names no host"
	}
	port := s.port
	if secure {
		port = s.tlsPort
	}
	number, err := strconv.ParseUint(cmp.Or(parsed.Port(), port), 10, 16)
	if err != nil || number == 0 {
		return "", "has a port outside 1 to 65535"
	}
	return net.JoinHostPort(strings.ToLower(parsed.Hostname()), strconv.FormatUint(number, 10)), ""
}
