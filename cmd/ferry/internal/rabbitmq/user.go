package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dlclark/regexp2"

	"github.com/ferrymq/ferry/topology/password"
)

type user struct {
	role, hash  string
	permissions map[string]object // the patterns, by vhost
	topicLimits []topicLimit
}

func (s *site) user(name string) *user {
	if s.users[name] == nil {
		s.users[name] = &user{role: "client", permissions: map[string]object{}}
	}
	return s.users[name]
}

func (im *importer) readUser(s *site, _ string, item object) {
	u, subject := s.user(item.text("name")), fmt.Sprintf("user %q", item.text("name"))
	switch hash := cmp.Or(item.text("password_hash"), item.text("ferry_password_hash")); {
	case password.Check(hash) == nil:
		u.hash = hash
	case hash != "" || item.text("password") != "":
		im.notes.add(s, "the password of "+subject, `Left out, as the export has no hash of it that Ferry knows; make one with "ferry passwd"`)
	}
	// Tags are one string up to RabbitMQ 3.8, and a list since.
	for _, tags := range asList(item["tags"]) {
		for _, tag := range strings.Fields(strings.ReplaceAll(asText(tags), ",", " ")) {
			switch {
			case tag == "administrator":
				u.role = "admin"
			case tag != "monitoring":
				im.notes.add(s, fmt.Sprintf("the tag %q of %s", tag, subject), noEquivalent)
			case u.role != "admin":
				u.role = "monitor"
			}
		}
	}
	if !isEmpty(item["limits"]) {
		im.notes.add(s, "the limits of "+subject, noEquivalent)
	}
}

func (im *importer) readPermission(s *site, vhost string, item object) {
	s.user(item.text("user")).permissions[vhost] = item
}

// topicLimit says that a user may write or read only some keys of an exchange.
type topicLimit struct {
	exchange resource
	access   string
}

func (im *importer) readTopicPermission(s *site, vhost string, item object) {
	u := s.user(item.text("user"))
	for _, access := range []string{"write", "read"} {
		if pattern := strings.TrimSuffix(strings.TrimPrefix(item.text(access), "^"), "$"); pattern != ".*" {
			u.topicLimits = append(u.topicLimits, topicLimit{resource{exchangeKind, vhost, item.text("exchange")}, access})
		}
	}
}

// permissionLines comments out a pattern that would give more without its topic permission, so that an import never widens access.
func (im *importer) permissionLines(s *site, name, vhost string) (lines []line) {
	u := s.users[name]
	for _, access := range []string{"configure", "write", "read"} {
		pattern := u.permissions[vhost].text(access)
		l := line{text: access + " = " + quote(pattern), optional: true}
		for _, limit := range u.topicLimits {
			if limit.exchange.vhost == vhost && limit.access == access && mayAllow(pattern, limit.exchange.name) {
				l.disabled, l.remark = true, fmt.Sprintf("it would allow every key of %q", limit.exchange.name)
				im.notes.add(s, fmt.Sprintf("%q of user %q, with a topic permission on %s", access, name, limit.exchange),
					"Commented out, and so allows nothing, as the topology has no topic permissions and the user could use every key")
			}
		}
		lines = append(lines, l)
	}
	return lines
}

// mayAllow takes a pattern that it cannot judge to allow the name.
func mayAllow(pattern, name string) bool {
	compiled, err := regexp2.Compile(cmp.Or(pattern, "^$"), regexp2.RE2)
	if err != nil {
		return true
	}
	compiled.MatchTimeout = matchTimeout
	matches, err := compiled.MatchString(name)
	return matches || err != nil
}

// userEntries returns an entry for each user and vhost.
func (im *importer) userEntries() []*entry {
	groups := map[resource][]*entry{}
	for _, s := range im.sites {
		for name, u := range s.users {
			subject := fmt.Sprintf("user %q", name)
			lines := []line{setting("role", quote(u.role))}
			if u.hash != "" {
				lines = append(lines, setting("password_hash", quote(u.hash)))
			}
			if len(u.permissions) == 0 {
				im.readPermission(s, defaultVhost, object{"user": name}) // empty patterns allow nothing
			}
			for vhost := range u.permissions {
				what := resource{"user", vhost, name}
				groups[what] = merge(groups[what], &entry{
					section: "Users", header: "[[user]]", subject: subject, sites: []*site{s}, lines: slices.Concat(lines, im.permissionLines(s, name, vhost)),
				})
			}
		}
	}
	return im.nameAndPlace(groups)
}
