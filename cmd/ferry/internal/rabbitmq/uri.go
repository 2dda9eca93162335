package rabbitmq

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// endpoint is a host in lower case, with a port or "".
type endpoint struct{ host, port string }

func (e endpoint) String() string {
	return strings.TrimSuffix(net.JoinHostPort(e.host, e.port), ":")
}

func (e endpoint) ip() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(e.host)
	return ip, err == nil
}

func (e endpoint) loopback() bool {
	ip, _ := e.ip()
	return e.host == "localhost" || ip.IsLoopback()
}

func parseEndpoint(text string) (endpoint, bool) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return endpoint{host: ip.String()}, true
	}
	parsed, err := url.Parse("//" + text)
	if err != nil || parsed.Host != text {
		return endpoint{}, false
	}
	place := endpoint{strings.TrimSuffix(strings.ToLower(parsed.Hostname()), "."), parsed.Port()}
	ip, isIP := place.ip()
	if isIP {
		place.host = ip.String()
	}
	_, err = strconv.ParseUint(place.port, 10, 16)
	return place, (place.port == "" || err == nil) && (isIP || !strings.Contains(place.host, ":"))
}

// brokerURI is an AMQP URI without its secrets: the password and the query are never kept.
type brokerURI struct {
	endpoint              // no host: the broker itself
	scheme, user, vhost   string
	hasPassword, hasQuery bool
}

// parseURI does not say what is wrong with a URI, as any part of a faulty one could be the password.
func parseURI(text, defaultVhost string) (uri brokerURI, ok bool) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(text), "://")
	if uri.scheme = strings.ToLower(scheme); !found || uri.scheme != "amqp" && uri.scheme != "amqps" {
		return brokerURI{}, false
	}
	rest, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	// A later "@" may mean that an unescaped password holds the "/" or the "?".
	if strings.Contains(path+query, "@") || strings.Contains(path, "/") {
		return brokerURI{}, false
	}
	var login, password string
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		login, password, _ = strings.Cut(authority[:at], ":")
		authority = authority[at+1:]
	}
	var userErr, vhostErr error
	uri.user, userErr = url.PathUnescape(login)
	if uri.vhost, vhostErr = url.PathUnescape(path); path == "" {
		uri.vhost = defaultVhost
	}
	uri.hasPassword, uri.hasQuery = password != "", query != ""
	if uri.endpoint, ok = parseEndpoint(authority); !ok || userErr != nil || vhostErr != nil || strings.Contains(uri.user, ":") {
		return brokerURI{}, false
	}
	return uri, true
}

func (u brokerURI) standardPort() string {
	if u.scheme == "amqps" {
		return "5671"
	}
	return "5672"
}

// String returns the URI as an outside end takes it.
func (u brokerURI) String() string {
	text := u.scheme + "://"
	if u.user != "" {
		text += url.User(u.user).String() + "@"
	}
	text += u.endpoint.String()
	if u.vhost != defaultVhost {
		text += "/" + strings.ReplaceAll(url.QueryEscape(u.vhost), "+", "%20")
	}
	return text
}
