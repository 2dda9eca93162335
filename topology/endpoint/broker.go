// Package endpoint reads the end of a shovel that lies outside Ferry: an AMQP 0-9-1 broker, Kafka or a webhook.
//
// Every site gets a copy of the topology, so nothing here may hold a secret, and no problem may repeat a value that could be one.
package endpoint

import (
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/internal/field"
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

// Broker says how to reach an outside broker or a webhook. It holds no secret, only where the dialling
// machine keeps them. A relative path starts at the site's folder.
type Broker struct {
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
func (b Broker) String() string {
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
	return scheme + "://" + user + b.Identity() + path
}

// Identity is the same for every spelling of one vhost's uri, whoever logs in.
func (b Broker) Identity() string {
	if b.Vhost == field.DefaultVhost {
		return b.Address
	}
	return b.Address + "/" + url.PathEscape(b.Vhost)
}

// OnLoopback reports whether an Identity means another broker at each site.
func OnLoopback(identity string) bool {
	address, _, _ := strings.Cut(identity, "/")
	address, _, _ = strings.Cut(address, ",")
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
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

// CheckKeys reports whether an end is a table, and records a problem for each key that is neither this package's nor one of the others.
func CheckKeys(end tomlfile.Value, isSource bool, others ...string) bool {
	known := slices.Concat(others, []string{"uri"}, outsideKeys, kafkaKeys)
	if !isSource {
		known = append(known, webhookKeys...)
	}
	if end.Get("password").Exists() {
		field.Refuse(end, "cannot be in this file, of which every site gets a copy", passwordFix, "password")
		known = append(known, "password")
	}
	return end.Table(known...)
}

// Read reads a shovel's end. It gives the zero Broker for one without a uri, which is at a site.
func Read(end tomlfile.Value, isSource bool) (b Broker) {
	if end.Get("uri").Exists() {
		b = readBroker(end)
	} else {
		field.Refuse(end, `has no effect without a "uri"`, "add the outside broker's, or remove it", outsideKeys...)
	}
	if b.Protocol != Kafka {
		field.Refuse(end, `has no effect without a "uri" that starts with kafka://`, "add one, or remove it", kafkaKeys...)
	}
	if b.Protocol != HTTP && !isSource {
		field.Refuse(end, `has no effect without a "uri" that starts with https:// or http://`, "add one, or remove it", webhookKeys...)
	}
	return b
}

func readBroker(end tomlfile.Value) Broker {
	uri := end.Get("uri")
	text, _ := uri.Raw().(string)
	b, fault, fix := parseURI(text)
	if fault != "" {
		uri.Report(`"uri" `+fault, fix)
	}
	if b.Protocol == AMQP {
		field.Refuse(end, `has no effect beside a "uri"`, `put the outside broker's vhost in the uri, as in "amqp://host/vhost"`, "vhost")
	}
	b.PasswordFile, b.PasswordEnv = readLocator(end, "password_file"), readLocator(end, "password_env")
	b.CAFile, b.CertFile, b.KeyFile = readLocator(end, "ca_file"), readLocator(end, "cert_file"), readLocator(end, "key_file")
	has := func(key string) bool { return end.Get(key).Exists() }
	if b.PasswordEnv != "" && !variableName.MatchString(b.PasswordEnv) {
		field.Refuse(end, "is not the name of an environment variable", `give the name alone, as in "RABBIT_PASSWORD"`, "password_env")
	}
	if has("password_file") {
		field.Refuse(end, `cannot stand beside "password_file"`, "keep one of them", "password_env")
	}
	switch {
	case fault != "":
	case !b.TLS && (has("ca_file") || has("cert_file") || has("key_file")):
		field.Refuse(end, "has no effect without TLS", "start the uri with "+schemes[b.Protocol].name+"s://, or remove it", tlsKeys...)
	case has("cert_file") != has("key_file"):
		end.Report(`"cert_file" and "key_file" go together`, "give both, or neither")
	case b.User != "" && (b.User != "guest" || b.Protocol != AMQP) && !has("password_file") && !has("password_env") && !has("cert_file") && !has("password"):
		uri.Report(`"uri" names a user, and nothing says where the password is`, `add "password_file" or "password_env"`)
	case b.User == "" && b.Protocol != AMQP:
		field.Refuse(end, "has no effect without a user", `put one in the uri, as in "://ferry@host"`, "password_file", "password_env")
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
		field.Refuse(end, "must be a name, on one line", `write it in quotes; a path with backslashes takes single ones, as in 'C:\ferry\secret'`, key)
		return ""
	}
	return text
}
