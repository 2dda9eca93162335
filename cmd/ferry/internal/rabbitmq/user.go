package rabbitmq

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/password"
)

type user struct {
	role, hash  string
	permissions map[string][]line // by vhost
}

func (s *site) user(name string) *user {
	if s.users[name] == nil {
		s.users[name] = &user{role: "client", permissions: map[string][]line{}}
	}
	return s.users[name]
}

func (im *importer) readUser(s *site, _ string, item object) {
	u, subject := s.user(item.text("name")), fmt.Sprintf("user %q", item.text("name"))
	switch hash := item.text("password_hash"); {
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
	var lines []line
	for _, key := range []string{"configure", "write", "read"} {
		lines = append(lines, line{text: key + " = " + quote(item.text(key)), optional: true})
	}
	s.user(item.text("user")).permissions[vhost] = lines
}

func (im *importer) readTopicPermission(s *site, vhost string, item object) {
	exchange := resource{exchangeKind, vhost, item.text("exchange")}
	im.notes.add(s, fmt.Sprintf("the topic permission of user %q on %s", item.text("user"), exchange), "Left out, so the user may use every key of the exchange")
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
			for vhost, patterns := range u.permissions {
				what := resource{"user", vhost, name}
				groups[what] = merge(groups[what], &entry{
					section: "Users", header: "[[user]]", subject: subject, sites: []*site{s}, lines: slices.Concat(lines, patterns),
				})
			}
		}
	}
	return im.nameAndPlace(groups)
}
