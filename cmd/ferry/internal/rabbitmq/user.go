package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/password"
)

type user struct {
	role, hash  string
	permissions map[string]object   // the patterns, by vhost
	topics      map[string][]string // inline tables, by vhost
}

func (s *site) user(name string) *user {
	if s.users[name] == nil {
		s.users[name] = &user{role: "client", permissions: map[string]object{}, topics: map[string][]string{}}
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

// readTopicPermission empties a pattern that Ferry cannot use. To leave it out would allow every key, and an import never widens access.
func (im *importer) readTopicPermission(s *site, vhost string, item object) {
	u, fields := s.user(item.text("user")), []string{"exchange = " + quote(item.text("exchange"))}
	for _, access := range []string{"write", "read"} {
		pattern := item.text(access)
		if _, err := match.ParsePermission(pattern); err != nil || topology.UnknownVariable(pattern) != "" {
			im.notes.add(s, fmt.Sprintf("the topic permission %q of user %q on %s", access, item.text("user"), resource{exchangeKind, vhost, item.text("exchange")}),
				fmt.Sprintf("It allows no key, as Ferry cannot use the pattern %q", pattern))
			pattern = ""
		}
		fields = append(fields, access+" = "+quote(pattern))
	}
	u.topics[vhost] = append(u.topics[vhost], "{ "+strings.Join(fields, ", ")+" }")
}

func (u *user) permissionLines(vhost string) (lines []line) {
	for _, access := range []string{"configure", "write", "read"} {
		lines = append(lines, line{text: access + " = " + quote(u.permissions[vhost].text(access)), optional: true})
	}
	if topics := u.topics[vhost]; len(topics) > 0 {
		lines = append(lines, setting("topics", "["+strings.Join(slices.Sorted(slices.Values(topics)), ", ")+"]"))
	}
	return lines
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
					section: "Users", header: "[[user]]", subject: subject, sites: []*site{s}, lines: slices.Concat(lines, u.permissionLines(vhost)),
				})
			}
		}
	}
	return im.nameAndPlace(groups)
}
