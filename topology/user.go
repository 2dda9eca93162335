package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/password"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	clientRole = "client"
	// maxHashes lets an old password and a new one both work while clients change over.
	maxHashes = 2
)

// User is someone who may log in at a site.
type User struct {
	Name           string
	PasswordHashes []string // as package password takes them; with none, only a certificate logs this user in
	Role           string   // "client", "monitor" or "admin"; empty is "client"
	Permissions    []Permission
}

// userRule is one [[user]] entry. Several may share a name, for other sites or other vhosts.
type userRule struct {
	name, role string
	hashes     []string
	permission Permission
	at         siteSet
	line       int
}

// Users returns who may log in at a site, in the order of the file.
func (t *Topology) Users(site string) (users []User) {
	here, found := t.find(site)
	index := map[string]int{}
	for _, rule := range t.users {
		if !found || !rule.at.has(here) {
			continue
		}
		if _, known := index[rule.name]; !known {
			index[rule.name], users = len(users), append(users, User{Name: rule.name})
		}
		u := &users[index[rule.name]]
		if u.Role = cmp.Or(u.Role, rule.role); len(u.PasswordHashes) == 0 {
			u.PasswordHashes = rule.hashes
		}
		u.Permissions = append(u.Permissions, rule.permission.forUser(rule.name, site))
	}
	return users
}

// ReadUsers reads the [[user]] entries of a broker that has no topology, and reports mistakes in their document.
func ReadUsers(list tomlfile.Value) []User {
	const name = "standalone"
	t := &Topology{sites: []Site{{Name: name}}, siteIndex: map[string]int{name: 0}}
	t.everyone = t.newSet(0)
	for _, entry := range list.List() {
		refuse(entry, "has no effect on a stand-alone broker", "remove it", "at")
	}
	newReader(t).readUsers(list.List(), false)
	return t.Users(name)
}

func (r *reader) readUsers(list []tomlfile.Value, placed bool) {
	byName, patterns := map[string][]*userRule{}, patternReader{}
	for _, entry := range list {
		entry.Table("name", "password_hash", "at", "role", "vhost", "configure", "write", "read", "reply", "topics")
		name := entry.Require("name", `"till"`)
		rule := &userRule{name: readName(name), hashes: readHashes(entry.Get("password_hash"), placed), at: r.everyone, line: entry.Line()}
		if strings.Contains(rule.name, ":") {
			name.Report(`a user's name cannot hold ":", which ends it in URLs and in HTTP logins`, "choose another")
		}
		if at := entry.Get("at"); at.Exists() && placed {
			rule.at = r.readSet(at)
		}
		rule.role, _ = entry.Get("role").Choice(clientRole, "monitor", "admin")
		rule.permission = patterns.readPermission(entry, rule.name)
		if rule.name == "" || entry.Saturated() {
			continue
		}
		for _, other := range byName[rule.name] {
			if fault, fix := rule.conflict(other); fault != "" {
				name.Report(fmt.Sprintf("user %s %s on line %d", quote(rule.name), fault, other.line), fix)
				break
			}
		}
		r.users, byName[rule.name] = append(r.users, rule), append(byName[rule.name], rule)
	}
}

func (u *userRule) conflict(other *userRule) (fault, fix string) {
	switch {
	case !u.at.overlaps(other.at):
	case u.permission.Vhost == other.permission.Vhost:
		return "already has an entry for vhost " + quote(u.permission.Vhost), `merge the two, or give them different sites in "at"`
	case len(u.hashes) > 0 && len(other.hashes) > 0 && !slices.Equal(u.hashes, other.hashes):
		return "has another password_hash", "give it once; it holds for all of the user's vhosts at a site"
	case u.role != "" && other.role != "" && u.role != other.role:
		return "has another role", "give it once; it holds for all of the user's vhosts at a site"
	}
	return "", ""
}

// readHashes never repeats a value, which may be a password in the wrong place. Only a topology has marks and password files.
func readHashes(v tomlfile.Value, placed bool) (hashes []string) {
	list := v.List()
	if len(list) > maxHashes {
		v.Report(`"password_hash" has more than two hashes`, "keep the new one and the one that it replaces")
		return nil
	}
	for _, item := range list {
		text, _ := item.Raw().(string)
		if name, inFile := strings.CutPrefix(text, filePrefix); placed && (markForm.MatchString(text) || inFile && name != "" && v.Raw() == any(text)) {
			hashes = append(hashes, text)
			continue
		}
		if err := password.Check(text); err != nil {
			item.Report(`"password_hash" `+err.Error(), `paste what "ferry passwd" prints, in quotes; leave it out for a user with only a certificate`)
			return nil
		}
		hashes = append(hashes, text)
	}
	return hashes
}

func (t *Topology) userVhosts(site int) (vhosts []string) {
	for _, rule := range t.users {
		if rule.at.has(site) {
			vhosts = append(vhosts, rule.permission.Vhost)
		}
	}
	return vhosts
}

// checkUsers warns of an entry that lets nobody do anything.
func (a *linter) checkUsers() {
	a.checkPasswordFiles()
	for _, rule := range a.users {
		a.checkTopics(rule)
		p := rule.permission
		privileged := func(other *userRule) bool {
			return other.name == rule.name && cmp.Or(other.role, clientRole) != clientRole
		}
		if p.Configure+p.Write+p.Read == "" && !slices.ContainsFunc(a.users, privileged) {
			a.warn(rule.line, fmt.Sprintf("user %s can open vhost %s, and do nothing there", quote(rule.name), quote(p.Vhost)),
				`give "configure", "write" or "read" a pattern, such as ".*"`)
		}
	}
}

// compareUsers tells that a password changes, and never its hash.
func (d differ) compareUsers(site string, before, after []User) {
	earlier, later, hashes := map[subject][]settings{}, map[subject][]settings{}, map[string][]string{}
	for _, u := range before {
		hashes[u.Name] = u.PasswordHashes
		u.describe(earlier, "set")
	}
	for _, u := range after {
		if was := hashes[u.Name]; len(was) > 0 && !slices.EqualFunc(was, u.PasswordHashes, sameHash) {
			u.describe(later, "replaced")
		} else {
			u.describe(later, "set")
		}
	}
	d.compareSite(site, earlier, later)
}

func (u User) describe(into map[subject][]settings, passwordState string) {
	switch len(u.PasswordHashes) {
	case 0:
		passwordState = ""
	case maxHashes:
		passwordState += " with two hashes"
	}
	for _, p := range u.Permissions {
		into[subject{"user", resource{vhost: p.Vhost, name: u.Name}.changeName()}] = []settings{
			append(settings{{"role", cmp.Or(u.Role, clientRole)}, {"password", passwordState}}, p.describe()...),
		}
	}
}

// HasUser reports whether a user may log in at any site.
func (t *Topology) HasUser(name string) bool {
	for _, rule := range t.users {
		if rule.name == name {
			return true
		}
	}
	return false
}
