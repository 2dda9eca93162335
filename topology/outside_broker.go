package topology

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/topology/tomlfile"
)

// OutsideBroker says how to reach an outside broker. It holds no secret, only where the dialling
// machine keeps them. A relative path starts at the site's folder.
type OutsideBroker struct {
	Address     string // host:port
	TLS         bool
	User, Vhost string // User is "" if the uri names none

	PasswordFile, PasswordEnv string
	CAFile, CertFile, KeyFile string
}

// String returns the uri in full.
func (b OutsideBroker) String() string {
	if b.Address == "" {
		return ""
	}
	scheme, user := "amqp://", ""
	if b.TLS {
		scheme = "amqps://"
	}
	if b.User != "" {
		user = url.User(b.User).String() + "@"
	}
	return scheme + user + b.identity()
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
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (b OutsideBroker) settings(end string) settings {
	return settings{
		{end + " uri", b.String()}, {end + " password_file", quoteUnlessEmpty(b.PasswordFile)}, {end + " password_env", b.PasswordEnv},
		{end + " ca_file", quoteUnlessEmpty(b.CAFile)}, {end + " cert_file", quoteUnlessEmpty(b.CertFile)}, {end + " key_file", quoteUnlessEmpty(b.KeyFile)},
	}
}

const (
	uriFix      = `write it as "amqp://user@host:5672/vhost", or with amqps:// for TLS`
	passwordFix = `remove it, and give "password_file" or "password_env", which are read on the machine that dials`
)

var (
	tlsKeys      = []string{"ca_file", "cert_file", "key_file"}
	outsideKeys  = append([]string{"password_file", "password_env"}, tlsKeys...)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// readOutsideBroker reads an end that has a uri. No problem repeats a value, as any may be a misplaced secret.
func readOutsideBroker(end tomlfile.Value) OutsideBroker {
	refuse(end, `has no effect beside a "uri"`, `put the outside broker's vhost in the uri, as in "amqp://host/vhost"`, "vhost")
	uri := end.Get("uri")
	text, _ := uri.Raw().(string)
	b, fault, fix := parseURI(text)
	if fault != "" {
		uri.Report(`"uri" `+fault, fix)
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
		refuse(end, "has no effect without TLS", "start the uri with amqps://, or remove it", tlsKeys...)
	case has("cert_file") != has("key_file"):
		end.Report(`"cert_file" and "key_file" go together`, "give both, or neither")
	case b.User != "" && b.User != "guest" && !has("password_file") && !has("password_env") && !has("cert_file") && !has("password"):
		uri.Report(`"uri" names a user, and nothing says where the password is`, `add "password_file" or "password_env"`)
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

func parseURI(text string) (b OutsideBroker, fault, fix string) {
	// Judged before parsing: a password with "/" or "#" in it would pass for a port and a vhost.
	if at := strings.LastIndex(text, "@"); at >= 0 && strings.Contains(strings.Replace(text[:at], "://", "", 1), ":") {
		return b, "holds a password, and every site gets a copy of this file", passwordFix + ` (an "@" in a vhost is written %40)`
	}
	if strings.ContainsAny(text, "?#") {
		return b, `takes no options after "?" or "#"`, `remove them; TLS files go in "ca_file", "cert_file" and "key_file"`
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "amqp" && parsed.Scheme != "amqps" || strings.ContainsFunc(text, unicode.IsSpace) {
		return b, "is not an AMQP address", uriFix
	}
	if parsed.Hostname() == "" || strings.Contains(parsed.Hostname(), ":") && !strings.HasPrefix(parsed.Host, "[") {
		return b, "names no host", uriFix
	}
	port := "5672"
	if parsed.Scheme == "amqps" {
		port = "5671"
	}
	number, err := strconv.ParseUint(cmp.Or(parsed.Port(), port), 10, 16)
	if err != nil || number == 0 {
		return b, "has a port outside 1 to 65535", uriFix
	}
	vhost, user := cmp.Or(strings.TrimPrefix(parsed.Path, "/"), defaultVhost), parsed.User.Username()
	if len(vhost) > maxNameBytes || strings.ContainsFunc(vhost+user, unicode.IsControl) {
		return b, "has a vhost of over 255 bytes, or a control character", uriFix
	}
	address := net.JoinHostPort(strings.ToLower(parsed.Hostname()), strconv.FormatUint(number, 10))
	return OutsideBroker{Address: address, TLS: parsed.Scheme == "amqps", User: user, Vhost: vhost}, "", ""
}
