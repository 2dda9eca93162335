package auth

import (
	"net/url"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
)

// scope is one grant of a token, written as RabbitMQ has it: ACCESS:VHOST/NAME or ACCESS:VHOST/NAME/KEY.
type scope struct {
	access           broker.Access
	vhost, name, key wildcard
}

type scopes []scope

// readScopes takes the texts that have the prefix. Others are meant for other services.
func readScopes(texts []string, prefix string) (all scopes, role Role) {
	role = Client
	for _, text := range texts {
		text, ours := strings.CutPrefix(text, prefix)
		switch {
		case !ours:
		case text == "tag:administrator":
			role = Admin
		case text == "tag:monitoring":
			role = max(role, Monitor)
		default:
			if s, ok := parseScope(text); ok {
				all = append(all, s)
			}
		}
	}
	return all, role
}

func parseScope(text string) (s scope, ok bool) {
	verb, rest, _ := strings.Cut(text, ":")
	s.access, ok = map[string]broker.Access{"configure": broker.Configure, "write": broker.Write, "read": broker.Read}[verb]
	parts := strings.Split(rest, "/")
	if len(parts) == 2 {
		parts = append(parts, "*")
	}
	if !ok || len(parts) != 3 {
		return s, false
	}
	s.vhost, s.name, s.key = parseWildcard(parts[0]), parseWildcard(parts[1]), parseWildcard(parts[2])
	return s, s.vhost != nil && s.name != nil && s.key != nil
}

func (all scopes) in(vhost string) scopes {
	return slices.DeleteFunc(slices.Clone(all), func(s scope) bool { return !s.vhost.matches(vhost) })
}

func (all scopes) permit(user string, grant []byte) broker.Permit {
	permit := broker.Permit{User: user, Grant: grant, Allows: func(access broker.Access, name string) bool {
		return slices.ContainsFunc(all, func(s scope) bool { return s.access == access && s.name.matches(name) })
	}}
	if slices.ContainsFunc(all, func(s scope) bool { return !slices.Equal(s.key, wildcard{"", ""}) }) {
		permit.AllowsKey = func(access broker.Access, exchange, key string) bool {
			return slices.ContainsFunc(all, func(s scope) bool { return s.access == access && s.name.matches(exchange) && s.key.matches(key) })
		}
	}
	return permit
}

// wildcard is the texts between a pattern's stars.
type wildcard []string

// parseWildcard gives nil if the pattern is not well URL-encoded.
func parseWildcard(pattern string) (w wildcard) {
	for part := range strings.SplitSeq(pattern, "*") {
		decoded, err := url.QueryUnescape(part)
		if err != nil {
			return nil
		}
		w = append(w, decoded)
	}
	return w
}

func (w wildcard) matches(text string) bool {
	text, ok := strings.CutPrefix(text, w[0])
	if len(w) == 1 {
		return ok && text == ""
	}
	for i := 1; ok && i < len(w)-1; i++ {
		_, text, ok = strings.Cut(text, w[i])
	}
	return ok && strings.HasSuffix(text, w[len(w)-1])
}
