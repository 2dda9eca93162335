package naming

import (
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const maxHostBytes = 253

var (
	hostName = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
	numeric  = regexp.MustCompile(`(^|\.)\d+$`)
)

// CanonicalAddress checks a host:port that others can dial, and returns one spelling for all ways
// of writing it. An error completes the sentence "the address ...".
func CanonicalAddress(address string) (string, error) {
	if strings.Contains(address, "://") {
		return "", errors.New("is a URL, not host:port")
	}
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 || strings.HasSuffix(address, "]") {
		return "", errors.New("has no port")
	}
	host, err := canonicalHost(address[:colon])
	if err != nil {
		return "", err
	}
	port, err := strconv.ParseUint(address[colon+1:], 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("needs a port from 1 to 65535")
	}
	return host + ":" + strconv.FormatUint(port, 10), nil
}

func canonicalHost(host string) (string, error) {
	bracketed := strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]")
	if bracketed {
		host = host[1 : len(host)-1]
	}
	ip, err := netip.ParseAddr(host)
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	switch {
	case host == "":
		return "", errors.New("has no host")
	case bracketed && !ip.Is6():
		return "", errors.New("has no valid IPv6 address in its brackets")
	case !bracketed && strings.Contains(host, ":"):
		return "", errors.New("has several colons, and an IPv6 address needs brackets")
	case err == nil && (ip.Unmap().IsUnspecified() || ip.IsMulticast()):
		return "", errors.New("is not one that another site can dial")
	case err == nil:
		return ip.Unmap().String(), nil
	case name == "localhost":
		return "127.0.0.1", nil
	case numeric.MatchString(name):
		return "", errors.New("is not a valid IPv4 address")
	case len(name) > maxHostBytes || !hostName.MatchString(name):
		return "", errors.New("has no valid host name (ASCII letters, digits and dashes, with xn-- for other scripts)")
	}
	return name, nil
}
