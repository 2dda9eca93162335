package scenario

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"unicode"

	"github.com/BurntSushi/toml"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// guest is the name and the password with which simulated clients log in.
const guest = "guest"

type table = map[string]any

// rehearsal is the copy of a topology that simulated sites run. It differs only where the real file depends on
// secrets or on clients that the simulator does not have. Nodes get no special treatment, and the copy
// is signed with a key that is thrown away after the run, so no real site can ever accept it.
type rehearsal struct {
	original *topology.Topology
	root     table
	changed  bool
}

func newRehearsal(t *topology.Topology) *rehearsal {
	root, _ := tomlfile.Decode(t.Source()).Root().Raw().(table)
	return &rehearsal{original: t, root: root}
}

// entries returns the tables under a key, in whichever way the file spells them.
func (r *rehearsal) entries(key string) (tables []table) {
	switch value := r.root[key].(type) {
	case table:
		return []table{value}
	case []table:
		return value
	case []any:
		for _, item := range value {
			if entry, ok := item.(table); ok {
				tables = append(tables, entry)
			}
		}
	}
	return tables
}

func (r *rehearsal) add(key string, entry table) {
	r.root[key], r.changed = append(r.entries(key), entry), true
}

// Guest returns a user who may do anything in the given vhosts.
func Guest(vhosts ...string) topology.User {
	// This is RabbitMQ's kind of hash, which unlike bcrypt takes no time to check.
	const salt = "salt"
	sum := sha256.Sum256([]byte(salt + guest))
	user := topology.User{Name: guest, Role: "admin", PasswordHashes: []string{base64.StdEncoding.EncodeToString(append([]byte(salt), sum[:]...))}}
	for _, vhost := range vhosts {
		user.Permissions = append(user.Permissions, topology.Permission{Vhost: vhost, Configure: ".*", Write: ".*", Read: ".*"})
	}
	return user
}

// admitGuest gives each site a user for the simulated clients, in the vhosts that the site has anyway.
func (r *rehearsal) admitGuest() {
	users := r.entries("user")
	if len(users) == 0 {
		return
	}
	for _, user := range users {
		delete(user, "password_hash") // nobody logs in as them, and it may name a file that is not here
	}
	sitesOf := map[string][]string{}
	for _, site := range siteNames(r.original) {
		for _, vhost := range r.original.SiteConfig(site).Vhosts {
			sitesOf[vhost] = append(sitesOf[vhost], site)
		}
	}
	r.root["user"] = slices.DeleteFunc(users, func(user table) bool { return user["name"] == guest })
	user := Guest()
	for _, vhost := range slices.Sorted(maps.Keys(sitesOf)) {
		r.add("user", table{
			"name": user.Name, "password_hash": user.PasswordHashes, "role": user.Role,
			"at": sitesOf[vhost], "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*",
		})
	}
}

// dropSecrets makes outside ends log in as guest without TLS, so that no file or variable is read.
// It also makes each Kafka topic an AMQP exchange. The Kafka library waits while it holds locks, which would stop virtual time.
func (r *rehearsal) dropSecrets() {
	for _, shovel := range r.entries("shovel") {
		for _, side := range []string{"from", "to"} {
			end, _ := shovel[side].(table)
			uri, isOutside := end["uri"].(string)
			if !isOutside {
				continue
			}
			address, vhost := oracle.SplitURI(uri)
			end["uri"], r.changed = (&url.URL{Scheme: "amqp", Host: address}).String()+"/"+url.PathEscape(vhost), true
			if oracle.IsWebhook(uri) {
				end["uri"] = (&url.URL{Scheme: "http", Host: address, Path: oracle.WebhookPath(uri)}).String()
			} else if topic, isKafka := end["topic"]; isKafka {
				end["exchange"] = topic
			}
			for _, key := range []string{
				"password_file", "password_env", "ca_file", "cert_file", "key_file", "topic", "sasl", "token_file", "token_header", "signing_key_file",
			} {
				delete(end, key)
			}
		}
	}
}

// standInForClients declares the queues that the topology leaves to clients, without which its rules would carry nothing.
func (r *rehearsal) standInForClients(judge *oracle.Oracle) {
	declare := func(places []oracle.Place, describe func(oracle.Place) table) {
		entries := map[string]table{}
		for _, place := range places {
			entry := describe(place)
			entry["vhost"] = place.Vhost
			if alike := fmt.Sprint(entry); entries[alike] == nil {
				entries[alike] = entry
				r.add("queue", entry)
			} else {
				entry = entries[alike]
			}
			at, _ := entry["at"].([]string)
			entry["at"] = append(at, place.Site)
		}
	}
	queues, exchanges := judge.Unread()
	declare(queues, func(queue oracle.Place) table { return table{"name": queue.Name} })
	declare(exchanges, func(exchange oracle.Place) table {
		bind := table{"exchange": exchange.Name}
		if judge.ExchangeType(exchange) == "direct" {
			bind["key"] = "any"
		}
		return table{"name": "clients-of." + exchange.Name, "bind": []table{bind}}
	})
}

// finish returns the topology to run, and its oracle.
func (r *rehearsal) finish(path string) (*topology.Topology, *oracle.Oracle, error) {
	t := r.original
	if r.changed {
		var plain, escaped bytes.Buffer
		encoder := toml.NewEncoder(&plain)
		encoder.Indent = ""
		if err := encoder.Encode(r.root); err != nil {
			return nil, nil, fmt.Errorf("copy %s for the simulator: %w", path, err)
		}
		// Text that is not escaped would be brought to NFC, which the file may have avoided on purpose.
		for _, character := range plain.String() {
			if character > unicode.MaxASCII {
				fmt.Fprintf(&escaped, `\U%08X`, character)
			} else {
				escaped.WriteRune(character)
			}
		}
		var problems []topology.Problem
		if t, problems = topology.Parse("the simulator's copy of "+path, escaped.Bytes()); t == nil {
			return nil, nil, Problems(problems)
		}
	}
	judge, err := oracle.New(t)
	if err != nil {
		return nil, nil, err
	}
	return t, judge, nil
}
