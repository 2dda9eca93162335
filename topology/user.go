package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/account"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// These are defined beside the code that reads them.
type (
	// User is someone who may log in at a site.
	User = account.User
	// Permission lets a user open a vhost.
	Permission = account.Permission
	// TopicPermission narrows a user's rights on one topic exchange.
	TopicPermission = account.TopicPermission
)

// Users returns who may log in at a site, in the order of the file.
func (t *Topology) Users(site string) []User {
	if here, found := t.sites.Find(site); found {
		return account.At(t.users, site, here)
	}
	return nil
}

// ReadUsers reads the [[user]] entries of a broker that has no topology, and reports mistakes in their document.
func ReadUsers(list tomlfile.Value) []User {
	return account.At(account.Read(list.List(), nil), "standalone", 0)
}

// UnknownVariable returns the first name in braces that a permission's pattern cannot use, or "".
func UnknownVariable(pattern string) string { return account.UnknownVariable(pattern) }

// HasUser reports whether a user may log in at any site.
func (t *Topology) HasUser(name string) bool {
	for _, rule := range t.users {
		if rule.Name == name {
			return true
		}
	}
	return false
}

func (t *Topology) userVhosts(site int) (vhosts []string) {
	for _, rule := range t.users {
		if rule.At.Has(site) {
			vhosts = append(vhosts, rule.Permission.Vhost)
		}
	}
	return vhosts
}

// checkUsers warns of an entry that lets nobody do anything.
func (a *linter) checkUsers() {
	a.checkPasswordFiles()
	for _, rule := range a.users {
		a.checkTopics(rule)
		p := rule.Permission
		privileged := func(other *account.Entry) bool {
			return other.Name == rule.Name && cmp.Or(other.Role, account.ClientRole) != account.ClientRole
		}
		if p.Configure+p.Write+p.Read == "" && !slices.ContainsFunc(a.users, privileged) {
			a.warn(rule.Line, fmt.Sprintf("user %s can open vhost %s, and do nothing there", quote(rule.Name), quote(p.Vhost)),
				`give "configure", "write" or "read" a pattern, such as ".*"`)
		}
	}
}

// checkTopics warns of a topic permission that narrows nothing.
func (a *linter) checkTopics(rule *account.Entry) {
	for _, each := range rule.Permission.Topics {
		exchange := resource{vhost: rule.Permission.Vhost, name: each.Exchange}
		if each.Exchange == "amq.default" || slices.ContainsFunc(a.typesAt(exchange, rule.At), func(kind string) bool { return kind != topic }) {
			a.warn(rule.Line, fmt.Sprintf("%s is not a topic exchange, so user %s may use any key there", exchange, quote(rule.Name)),
				`make it a topic exchange, or remove it from "topics"`)
		}
	}
}

func (a *linter) checkPasswordFiles() {
	warned := map[string]bool{}
	for _, rule := range a.users {
		if name, named := rule.PasswordFile(); named && !warned[name] {
			warned[name] = true
			a.warn(rule.Line, "the password file "+quote(name)+" is missing", `"ferry init", "plan" and "apply" need it beside the topology`)
		}
	}
}

// compareUsers tells that a password changes, and never its hash.
func (d differ) compareUsers(site string, before, after []User) {
	earlier, later, hashes := map[subject][]settings{}, map[subject][]settings{}, map[string][]string{}
	for _, u := range before {
		hashes[u.Name] = u.PasswordHashes
		describeUser(u, earlier, "set")
	}
	for _, u := range after {
		if was := hashes[u.Name]; len(was) > 0 && !slices.EqualFunc(was, u.PasswordHashes, account.SameHash) {
			describeUser(u, later, "replaced")
		} else {
			describeUser(u, later, "set")
		}
	}
	d.compareSite(site, earlier, later)
}

func describeUser(u User, into map[subject][]settings, passwordState string) {
	switch len(u.PasswordHashes) {
	case 0:
		passwordState = ""
	case account.MaxHashes:
		passwordState += " with two hashes"
	}
	for _, p := range u.Permissions {
		into[subject{"user", resource{vhost: p.Vhost, name: u.Name}.changeName()}] = []settings{
			append(settings{{"role", cmp.Or(u.Role, account.ClientRole)}, {"password", passwordState}}, permissionSettings(p)...),
		}
	}
}

func permissionSettings(p Permission) settings {
	var topics []string
	for _, each := range p.Topics {
		topics = append(topics, fmt.Sprintf("%s (write %s, read %s)", quote(each.Exchange), quote(each.Write), quote(each.Read)))
	}
	reply := ""
	if p.Reply {
		reply = "allowed"
	}
	return settings{
		{"configure", quoteUnlessEmpty(p.Configure)}, {"write", quoteUnlessEmpty(p.Write)}, {"read", quoteUnlessEmpty(p.Read)},
		{"reply", reply}, {"topics", strings.Join(topics, " and ")},
	}
}
