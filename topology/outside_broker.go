package topology

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Protocol is what a shovel's outside end speaks.
type Protocol int

// The protocols of outside ends.
const (
	AMQP Protocol = iota
	HTTP
	Kafka
)

// scheme is how a uri names a protocol. With an "s" after it, the name means TLS.
type scheme struct{ name, port, tlsPort, example string }

var schemes = [...]scheme{
	AMQP:  {"amqp", "5672", "5671", `write it as "amqp://user@host:5672/vhost", or with amqps:// for TLS`},
	HTTP:  {"http", "80", "443", `write it as "https://host/path"`},
	Kafka: {"kafka", "9092", "9093", `write it as "kafka://user@host:9092,other:9092", or with kafkas:// for TLS`},
}

// OutsideBroker says how to reach an outside broker or a webhook. It holds no secret, only where the dialling
// machine keeps them. A relative path starts at the site's folder.
type OutsideBroker struct {
	Protocol    Protocol
	Address     string // host:port; for Kafka, one or more with commas between
	TLS         bool
	User, Vhost string // User is "" if the uri names none

	PasswordFile, PasswordEnv string
	CAFile, CertFile, KeyFile string

	SASL    string   // for Kafka, if there is a password
	Webhook *Webhook // for HTTP
}

// String returns the uri in full, but for a webhook's query.
func (b OutsideBroker) String() string {
	if b.Address == "" {
		return ""
	}
	scheme, user, path := schemes[b.Protocol].name, "", ""
	if b.TLS {
		scheme += "s"
	}
	if b.User != "" {
		user = url.User(b.User).String() + "@"
	}
	if b.Webhook != nil {
		path = b.Webhook.Path
	}
	return scheme + "://" + user + b.identity() + path
}

// identity is the same for every spelling of one vhost's uri, whoever logs in.
func (b OutsideBroker) identity() string {
	if b.Vhost == defaultVhost {
		return b.Address
	}
	return b.Address + "/" + url.PathEscape(b.Vhost)
}

func onLoopback(identity string) bool {
	address, _, _ := strings.Cut(identity, "/")
	address, _, _ = strings.Cut(address, ",")
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (b OutsideBroker) settings(end string) settings {
	return append(settings{
		{end + " uri", b.String()}, {end + " password_file", quoteUnlessEmpty(b.PasswordFile)}, {end + " password_env", b.PasswordEnv},
		{end + " ca_file", quoteUnlessEmpty(b.CAFile)}, {end + " cert_file", quoteUnlessEmpty(b.CertFile)}, {end + " key_file", quoteUnlessEmpty(b.KeyFile)},
		{end + " sasl", b.SASL},
	}, b.Webhook.settings(end)...)
}

const (
	uriFix      = `start it with amqp://, kafka:// or http://, or for TLS with amqps://, kafkas:// or https://`
	passwordFix = `remove it, and give "password_file" or "password_env", which are read on the machine that dials`
)

var (
	tlsKeys      = []string{"ca_file", "cert_file", "key_file"}
	outsideKeys  = append([]string{"password_file", "password_env"}, tlsKeys...)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// readOutsideBroker reads an end that has a uri. No problem repeats a value, as any may be a misplaced secret.
func readOutsideBroker(end tomlfile.Value) OutsideBroker {
	uri := end.Get("uri")
	text, _ := uri.Raw().(string)
	b, fault, fix := parseURI(text)
	if fault != "" {
		uri.Report(`"uri" `+fault, fix)
	}
	if b.Protocol == AMQP {
		refuse(end, `has no effect beside a "uri"`, `put the outside broker's vhost in the uri, as in "amqp://host/vhost"`, "vhost")
	}
	b.PasswordFile, b.PasswordEnv = readLocator(end, "password_file"), readLocator(end, "password_env")
	b.CAFile, b.CertFile, b.KeyFile = readLocator(end, "ca_file"), readLocator(end, "cert_file"), readLocator(end, "key_file")
	has := func(key string) bool { return end.Get(key).Exists() }
	if b.PasswordEnv != "" && !variableName.MatchString(b.PasswordEnv) {
		refuse(end, "is not the name of an environment variable", `give the name alone, as in "RABBIT_PASSWORD"`, "password_env")
	}
	if has("password_file") {
		refuse(end, `cannot stand beside "password_file"`, "keep one of them", "password_env")
	}
	switch {
	case fault != "":
	case !b.TLS && (has("ca_file") || has("cert_file") || has("key_file")):
		refuse(end, "has no effect without TLS", "start the uri with "+schemes[b.Protocol].name+"s://, or remove it", tlsKeys...)
	case has("cert_file") != has("key_file"):
		end.Report(`"cert_file" and "key_file" go together`, "give both, or neither")
	case b.User != "" && (b.User != "guest" || b.Protocol != AMQP) && !has("password_file") && !has("password_env") && !has("cert_file") && !has("password"):
		uri.Report(`"uri" names a user, and nothing says where the password is`, `add "password_file" or "password_env"`)
	case b.User == "" && b.Protocol != AMQP:
		refuse(end, "has no effect without a user", `put one in the uri, as in "://ferry@host"`, "password_file", "password_env")
	}
	if b.Webhook != nil {
		b.Webhook.read(end)
	} else if b.Protocol == Kafka {
		b.SASL = readSASL(end, b)
	}
	return b
}

// readLocator reads the name of a file or a variable.
func readLocator(end tomlfile.Value, key string) string {
	text, _ := end.Get(key).Raw().(string)
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		refuse(end, "must be a name, on one line", `write it in quotes; a path with backslashes takes single ones, as in 'C:\ferry\secret'`, key)
		return ""
	}
	return text
}

// readOutsideTarget returns the topic or the webhook that an end names. Like an exchange, either one takes a copy
// of a message with its routing key, and a topic gives a copy to each reader.
func readOutsideTarget(end tomlfile.Value, b OutsideBroker, isSource bool) resource {
	what := resource{vhost: b.Vhost, broker: b.identity(), protocol: b.Protocol}
	refuse(end, "has no effect on a "+what.kind(), "remove it", "queue", "exchange", "vhost")
	switch {
	case b.Protocol == Kafka:
		if what.name = readTopic(end); isSource {
			refuse(end, "cannot choose among a topic's records", `remove it, and filter with "jq"`, "key")
		}
	case isSource:
		end.Get("uri").Report("a webhook cannot be a shovel's source", "have the sender publish to Ferry's HTTP API")
	case b.Webhook != nil:
		what.name = b.Webhook.Path
	}
	return what
}

// parseURI gives the protocol even with a fault, if it can tell.
func parseURI(text string) (b OutsideBroker, fault, fix string) {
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
	found := OutsideBroker{Protocol: b.Protocol, TLS: b.TLS, Vhost: defaultVhost}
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
			found.Vhost = cmp.Or(path, defaultVhost)
		case path != "":
			return b, "has a path, which Kafka has no use for", `name the topic in "topic"`
		}
	}
	if len(found.Vhost) > maxNameBytes || strings.ContainsFunc(found.Vhost+found.User, unicode.IsControl) {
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
