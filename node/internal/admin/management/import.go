package management

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/password"
)

const useTheTopology = `"ferry import rabbitmq" turns the file into a topology; or take that part out`

// definitions is a file that RabbitMQ or Ferry has exported.
type definitions struct {
	Exchanges []declaration `json:"exchanges"`
	Queues    []declaration `json:"queues"`
	Bindings  []binding     `json:"bindings"`

	// These cannot be changed here, so they pass only if they ask for nothing new.
	Vhosts []struct{ Name string } `json:"vhosts"`
	Users  []struct {
		Name    string          `json:"name"`
		Hash    string          `json:"password_hash"`
		OwnHash string          `json:"ferry_password_hash"`
		Tags    json.RawMessage `json:"tags"`
	} `json:"users"`
	Permissions []struct {
		User, Vhost, Configure, Write, Read string
	} `json:"permissions"`
	TopicPermissions []struct {
		User, Vhost string
		topology.TopicPermission
	} `json:"topic_permissions"`
	GlobalParameters []struct {
		Name  string          `json:"name"`
		Value json.RawMessage `json:"value"`
	} `json:"global_parameters"`
	Policies         json.RawMessage `json:"policies"`
	OperatorPolicies json.RawMessage `json:"operator_policies"`
	Parameters       json.RawMessage `json:"parameters"`
	Limits           json.RawMessage `json:"limits"`
}

// step is one declaration of an import.
type step struct {
	subject string
	apply   func() error
}

// importDefinitions reads the whole file before it changes anything.
func importDefinitions(r *request) (any, error) {
	var file definitions
	if err := r.read(largeBodyBytes, &file); err != nil {
		return nil, err
	}
	if file.Exchanges == nil && file.Queues == nil && file.Bindings == nil {
		return nil, errors.New(`nothing was imported: the file has no "exchanges", "queues" or "bindings"`)
	}
	if beyond := cmp.Or(r.beyondSettings(&file), r.beyondUsers(&file)); beyond != "" {
		return nil, fmt.Errorf("nothing was imported, because this API cannot set %s; %s", beyond, useTheTopology)
	}
	steps, err := r.planImport(&file)
	if err != nil {
		return nil, fmt.Errorf("nothing was imported: %w", err)
	}
	for done, each := range steps {
		if err := cmp.Or(r.Context().Err(), each.apply()); err != nil {
			return nil, fail(http.StatusBadRequest, "bad_request", fmt.Sprintf("%s: %v; the %d definitions before it were imported", each.subject, err, done))
		}
	}
	return http.StatusNoContent, nil
}

func (r *request) planImport(file *definitions) (steps []step, fault error) {
	add := func(subject, vhost string, read func(*broker.Client) (apply func() error, err error)) {
		client, err := r.open(cmp.Or(r.names["vhost"], vhost, broker.DefaultVhost))
		each := step{subject: subject}
		if err == nil {
			each.apply, err = read(client)
		}
		if err != nil {
			fault = fmt.Errorf("%s: %w", subject, err)
		}
		steps = append(steps, each)
	}
	for i := 0; i < len(file.Exchanges) && fault == nil; i++ {
		d := file.Exchanges[i]
		add(fmt.Sprintf("exchange %.255q", d.Name), d.Vhost, func(c *broker.Client) (func() error, error) {
			spec, err := d.exchange(c)
			return func() error { return c.DeclareExchange(spec, false) }, err
		})
	}
	for i := 0; i < len(file.Queues) && fault == nil; i++ {
		d := file.Queues[i]
		add(fmt.Sprintf("queue %.255q", d.Name), d.Vhost, func(c *broker.Client) (func() error, error) {
			spec, err := d.queue(c)
			return func() error {
				_, err := c.DeclareQueue(spec, false)
				return err
			}, err
		})
	}
	for i := 0; i < len(file.Bindings) && fault == nil; i++ {
		b := file.Bindings[i]
		add(fmt.Sprintf("the binding from %.255q to %.255q", b.Source, b.Destination), b.Vhost, func(c *broker.Client) (func() error, error) {
			spec, err := b.spec()
			if b.DestinationType != "queue" && b.DestinationType != "exchange" {
				err = errors.New(`give "destination_type": queue or exchange`)
			}
			return func() error { return c.Bind(spec) }, err
		})
	}
	return steps, fault
}

// beyondSettings names the first thing, other than a user, that an import cannot do.
func (r *request) beyondSettings(file *definitions) string {
	names := []string{"policies", "operator policies", "parameters, such as shovels and upstreams", "limits"}
	for i, section := range []json.RawMessage{file.Policies, file.OperatorPolicies, file.Parameters, file.Limits} {
		if !isEmpty(section) {
			return names[i]
		}
	}
	for _, p := range file.GlobalParameters {
		if !isEmpty(p.Value) && !slices.Contains([]string{"internal_cluster_id", "cluster_name", "imported_definition_hash_value"}, p.Name) {
			return fmt.Sprintf("global parameter %.255q", p.Name)
		}
	}
	for _, vhost := range file.Vhosts {
		if !r.site.Broker.Inventory.HasVhost(vhost.Name) {
			return fmt.Sprintf("vhost %.255q", vhost.Name)
		}
	}
	return ""
}

// beyondUsers names the first user or permission that is not as the site has it.
func (r *request) beyondUsers(file *definitions) string {
	known := map[string]topology.User{}
	for _, u := range r.site.Users() {
		known[u.Name] = u
	}
	if len(known) == 0 && len(file.Users) == 1 && file.Users[0].Name == "guest" && password.Matches(file.Users[0].Hash, "guest") {
		guest := topology.User{PasswordHashes: []string{file.Users[0].Hash}, Role: "admin"}
		for _, vhost := range r.site.Broker.Inventory.Vhosts() {
			guest.Permissions = append(guest.Permissions, topology.Permission{Vhost: vhost, Configure: ".*", Write: ".*", Read: ".*"})
		}
		known["guest"] = guest
	}
	for _, u := range file.Users {
		have, exists := known[u.Name]
		if !exists || firstHash(have) != cmp.Or(u.Hash, u.OwnHash) || strings.Trim(string(u.Tags), "[]\" \t\r\n") != strings.Join(tags(have.Role), "") {
			return fmt.Sprintf("user %.255q", u.Name)
		}
	}
	for _, p := range file.Permissions {
		if !slices.ContainsFunc(known[p.User].Permissions, func(have topology.Permission) bool {
			return have.Vhost == p.Vhost && have.Configure == p.Configure && have.Write == p.Write && have.Read == p.Read
		}) {
			return fmt.Sprintf("the permissions of user %.255q", p.User)
		}
	}
	for _, p := range file.TopicPermissions {
		if !slices.ContainsFunc(known[p.User].Permissions, func(have topology.Permission) bool {
			return have.Vhost == p.Vhost && slices.Contains(have.Topics, p.TopicPermission)
		}) {
			return fmt.Sprintf("the topic permissions of user %.255q", p.User)
		}
	}
	return ""
}
