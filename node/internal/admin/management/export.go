package management

import (
	"encoding/base64"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

func definitionRoutes() []route {
	return []route{
		{"GET definitions", auth.Admin, exportDefinitions},
		{"GET definitions/{vhost}", auth.Admin, exportDefinitions},
		{"POST definitions", auth.Admin, importDefinitions},
		{"POST definitions/{vhost}", auth.Admin, importDefinitions},
	}
}

// exportDefinitions leaves out what every vhost has, and the queues that belong to a client or its subscription.
func exportDefinitions(r *request) (any, error) {
	scope, lists := r.scope(), map[string][]object{"queues": {}, "exchanges": {}, "bindings": {}, "policies": {}, "parameters": {}}
	add := func(section string, item object) {
		if scope.Vhost != "" {
			delete(item, "vhost")
		}
		lists[section] = append(lists[section], item)
	}
	exported := map[vhosts.Scope]bool{}
	for _, q := range r.site.Broker.Inventory.Queues(scope) {
		if !q.Spec.Exclusive && !q.Managed && !strings.HasPrefix(q.Spec.Name, "amq.") { // no import may use a generated name
			exported[vhosts.Scope{Vhost: q.Vhost, Name: q.Spec.Name}] = true
			add("queues", exportQueue(q))
		}
	}
	for _, e := range r.site.Broker.Inventory.Exchanges(scope) {
		if e.Spec.Name != "" && match.StandardType(e.Spec.Name) == "" {
			add("exchanges", exportExchange(e))
		}
	}
	for _, b := range r.site.Broker.Inventory.Bindings(scope.Vhost, func(b routing.BindingSpec) bool { return b.Source != "" }) {
		if b.Spec.ToExchange || exported[vhosts.Scope{Vhost: b.Vhost, Name: b.Spec.Target}] {
			add("bindings", defineBinding(b))
		}
	}
	file := object{"product_name": product, "product_version": r.site.Version}
	if scope.Vhost != "" {
		file["rabbitmq_definition_format"], file["original_vhost_name"] = "single_virtual_host", scope.Vhost
	} else {
		file["rabbitmq_definition_format"], file["original_cluster_name"] = "cluster", r.site.Name()
		users, permissions, topics := r.exportUsers()
		for i, user := range users {
			users[i] = exportUser(user)
		}
		file["users"], file["permissions"], file["topic_permissions"] = users, permissions, topics
		for _, name := range r.site.Broker.Inventory.Vhosts() {
			add("vhosts", object{"name": name})
		}
	}
	for section, items := range lists {
		file[section] = items
	}
	return file, nil
}

func (r *request) exportUsers() (users, permissions, topics []object) {
	users, permissions, topics = []object{}, []object{}, []object{}
	for _, u := range r.site.Users() {
		user := object{"name": u.Name, "password_hash": firstHash(u), "tags": tags(u.Role)}
		if hash := firstHash(u); hash != "" {
			user["hashing_algorithm"] = hashingAlgorithm(hash)
		}
		users = append(users, user)
		for _, p := range u.Permissions {
			permissions = append(permissions, object{"user": u.Name, "vhost": p.Vhost, "configure": p.Configure, "write": p.Write, "read": p.Read})
			for _, topic := range p.Topics {
				topics = append(topics, object{"user": u.Name, "vhost": p.Vhost, "exchange": topic.Exchange, "write": topic.Write, "read": topic.Read})
			}
		}
	}
	return users, permissions, topics
}

// firstHash is all that RabbitMQ's model of a user has room for.
func firstHash(u topology.User) string {
	if len(u.PasswordHashes) == 0 {
		return ""
	}
	return u.PasswordHashes[0]
}

// hashingAlgorithm knows RabbitMQ's hashes by their length, which includes four bytes of salt.
func hashingAlgorithm(hash string) string {
	decoded, err := base64.StdEncoding.DecodeString(hash)
	if err != nil {
		return "bcrypt"
	}
	return "rabbit_password_hashing_" + map[int]string{20: "md5", 36: "sha256", 68: "sha512"}[len(decoded)]
}
