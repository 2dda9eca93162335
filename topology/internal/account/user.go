// Package account reads who may log in and what each may do, and keeps password hashes out of any text that leaves the operator's machine.
//
// No problem that it reports repeats a hash, or a value that could be a misplaced password.
package account

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/password"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	// ClientRole is that of a user who has been given none.
	ClientRole = "client"
	// MaxHashes lets an old password and a new one both work while clients change over.
	MaxHashes = 2
)

var quote = tomlfile.Quote

// User is someone who may log in at a site.
type User struct {
	Name           string
	PasswordHashes []string // as package password takes them; with none, only a certificate logs this user in
	Role           string   // "client", "monitor" or "admin"; empty is "client"
	Permissions    []Permission
}

// Entry is one [[user]] entry. Several may share a name, for other sites or other vhosts.
type Entry struct {
	Name, Role string
	Hashes     []string
	Permission Permission
	At         network.SiteSet
	Line       int
}

// At returns who may log in at a site, in the order of the file.
func At(entries []*Entry, site string, here int) (users []User) {
	index := map[string]int{}
	for _, rule := range entries {
		if !rule.At.Has(here) {
			continue
		}
		if _, known := index[rule.Name]; !known {
			index[rule.Name], users = len(users), append(users, User{Name: rule.Name})
		}
		u := &users[index[rule.Name]]
		if u.Role = cmp.Or(u.Role, rule.Role); len(u.PasswordHashes) == 0 {
			u.PasswordHashes = rule.Hashes
		}
		u.Permissions = append(u.Permissions, rule.Permission.forUser(rule.Name, site))
	}
	return users
}

// Read reads [[user]] entries. With no sites, they are those of a stand-alone broker, which is site 0.
func Read(list []tomlfile.Value, sites *network.Reader) (entries []*Entry) {
	placed, everyone := sites != nil, network.SiteSet{1}
	if placed {
		everyone = sites.Everyone
	}
	byName, patterns := map[string][]*Entry{}, patternReader{}
	for _, entry := range list {
		entry.Table("name", "password_hash", "at", "role", "vhost", "configure", "write", "read", "reply", "topics")
		name := entry.Require("name", `"till"`)
		rule := &Entry{Name: field.Name(name), Hashes: readHashes(entry.Get("password_hash"), placed), At: everyone, Line: entry.Line()}
		if strings.Contains(rule.Name, ":") {
			name.Report(`a user's name cannot hold ":", which ends it in URLs and in HTTP logins`, "choose another")
		}
		if at := entry.Get("at"); at.Exists() && placed {
			rule.At = sites.Set(at)
		} else {
			field.Refuse(entry, "has no effect on a stand-alone broker", "remove it", "at")
		}
		rule.Role, _ = entry.Get("role").Choice(ClientRole, "monitor", "admin")
		rule.Permission = patterns.readPermission(entry, rule.Name)
		if rule.Name == "" || entry.Saturated() {
			continue
		}
		for _, other := range byName[rule.Name] {
			if fault, fix := rule.conflict(other); fault != "" {
				name.Report(fmt.Sprintf("user %s %s on line %d", quote(rule.Name), fault, other.Line), fix)
				break
			}
		}
		entries, byName[rule.Name] = append(entries, rule), append(byName[rule.Name], rule)
	}
	return entries
}

func (u *Entry) conflict(other *Entry) (fault, fix string) {
	switch {
	case !u.At.Overlaps(other.At):
	case u.Permission.Vhost == other.Permission.Vhost:
		return "already has an entry for vhost " + quote(u.Permission.Vhost), `merge the two, or give them different sites in "at"`
	case len(u.Hashes) > 0 && len(other.Hashes) > 0 && !slices.Equal(u.Hashes, other.Hashes):
		return "has another password_hash", "give it once; it holds for all of the user's vhosts at a site"
	case u.Role != "" && other.Role != "" && u.Role != other.Role:
		return "has another role", "give it once; it holds for all of the user's vhosts at a site"
	}
	return "", ""
}

// readHashes never repeats a value, which may be a password in the wrong place. Only a topology has marks and password files.
func readHashes(v tomlfile.Value, placed bool) (hashes []string) {
	list := v.List()
	if len(list) > MaxHashes {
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
