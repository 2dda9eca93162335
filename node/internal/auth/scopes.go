package auth

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/acl"
)

// scope is one grant of a token, written as RabbitMQ has it: ACCESS:VHOST/NAME or ACCESS:VHOST/NAME/KEY.
type scope struct {
	text             string
	access           acl.Access
	vhost, name, key wildcard
}

type scopes []scope

// replyAccess is the verb of a scope that lets a service answer requests in a vhost.
const replyAccess acl.Access = -1

const vhostVariable = "{vhost}"

var scopeVariable = regexp.MustCompile(`\{[^{}]*\}`)

// expandScopes puts the token's claims in place of {sub} and the like. A value stands only for itself, so that
// nobody gains rights by choosing a name, and a scope whose claim is missing or unusable grants nothing.
func expandScopes(texts []string, prefix string, claims map[string]any) (expanded []string) {
	for _, text := range texts {
		rest, ours := strings.CutPrefix(text, prefix)
		verb, patterns, _ := strings.Cut(rest, ":")
		if !ours || verb == "tag" || !strings.Contains(patterns, "{") {
			expanded = append(expanded, text)
			continue
		}
		usable := true
		patterns = scopeVariable.ReplaceAllStringFunc(patterns, func(variable string) string {
			if variable == vhostVariable {
				return variable
			}
			value, _ := claims[strings.Trim(variable, "{}")].(string)
			// In a binding key, these words would be wildcards.
			isWildcard := func(word string) bool { return word == "*" || word == "#" }
			if value == "" || len(value) > maxNameBytes || slices.ContainsFunc(strings.Split(value, "."), isWildcard) {
				usable = false
				return ""
			}
			return url.QueryEscape(value)
		})
		if usable {
			expanded = append(expanded, prefix+verb+":"+patterns)
		}
	}
	return expanded
}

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
	s.text = text
	s.access, ok = map[string]acl.Access{"configure": acl.Configure, "write": acl.Write, "read": acl.Read, "reply": replyAccess}[verb]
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

func (all scopes) in(vhost string) (found scopes) {
	for _, s := range all {
		ok := true
		if strings.Contains(s.text, vhostVariable) {
			s, ok = parseScope(strings.ReplaceAll(s.text, vhostVariable, url.QueryEscape(vhost)))
		}
		if ok && s.vhost.matches(vhost) {
			found = append(found, s)
		}
	}
	return found
}

func (all scopes) permit(user string, grant []byte) acl.Permit {
	permit := acl.Permit{User: user, Grant: grant, Allows: func(access acl.Access, name string) bool {
		return slices.ContainsFunc(all, func(s scope) bool { return s.access == access && s.name.matches(name) })
	}}
	permit.MayReply = slices.ContainsFunc(all, func(s scope) bool { return s.access == replyAccess })
	if slices.ContainsFunc(all, func(s scope) bool { return !s.key.matchesAll() }) {
		permit.AllowsKey = func(access acl.Access, exchange, key string) bool {
			return slices.ContainsFunc(all, func(s scope) bool { return s.access == access && s.name.matches(exchange) && s.key.matches(key) })
		}
		permit.LimitsKeys = func(exchange string) bool {
			return !slices.ContainsFunc(all, func(s scope) bool { return s.access == acl.Write && s.name.matches(exchange) && s.key.matchesAll() })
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

func (w wildcard) matchesAll() bool { return len(w) > 1 && w.matches("") }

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
