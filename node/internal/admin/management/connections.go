package management

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/translate"
)

func connectionRoutes() []route {
	connections := func(r *request) (any, error) { return list(r, r.connections(), r.renderConnection) }
	channels := func(r *request) (any, error) { return list(r, r.channels(), identity) }
	consumers := func(r *request) (any, error) { return list(r, r.consumers(), identity) }
	return []route{
		{"GET connections", auth.Monitor, connections},
		{"GET vhosts/{vhost}/connections", auth.Monitor, connections},
		{"GET connections/username/{user}", auth.Monitor, connections},
		{"GET connections/{connection}", auth.Monitor, func(r *request) (any, error) { return first(r, r.connections(), r.renderConnection) }},
		{"DELETE connections/{connection}", auth.Admin, closeConnections},
		{"DELETE connections/username/{user}", auth.Admin, closeConnections},
		{"GET channels", auth.Monitor, channels},
		{"GET channels/{channel}", auth.Monitor, oneChannel},
		{"GET vhosts/{vhost}/channels", auth.Monitor, channels},
		{"GET connections/{connection}/channels", auth.Monitor, channels},
		{"GET consumers", auth.Monitor, consumers},
		{"GET consumers/{vhost}", auth.Monitor, consumers},
	}
}

func identity(item object) object { return item }

// connections lists those that fit the path.
func (r *request) connections() []auth.Connection {
	return slices.DeleteFunc(r.site.Gate.Connections(), func(c auth.Connection) bool {
		differs := func(name, value string) bool { return cmp.Or(r.names[name], value) != value }
		return differs("vhost", c.Vhost) || differs("user", c.User) || differs("connection", connectionName(c))
	})
}

func connectionName(c auth.Connection) string {
	if c.Local == "" { // one HTTP connection may carry many streams
		return fmt.Sprintf("%s -> %s #%d", c.Peer, c.Protocol, c.ID)
	}
	return c.Peer + " -> " + c.Local
}

// hasChannels counts the sessions of AMQP 1.0 as channels.
func hasChannels(c auth.Connection) bool { return c.Protocol == "amqp" || c.Protocol == "amqp10" }

func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address) // a supplied network may have addresses of another form
	port, _ = strconv.Atoi(digits)
	return host, port
}

func (r *request) renderConnection(c auth.Connection) object {
	sessions, blocked := c.Client.Describe()
	properties, _, _ := props.ReadTable(c.Properties) // only AMQP has any
	if c.Protocol == "mqtt" {
		properties = properties.Set("client_id", c.Name)
	}
	fields := object{
		"name": connectionName(c), "node": r.site.Name(), "vhost": c.Vhost, "user": c.User, "type": "network", "state": "running",
		"protocol": map[string]string{"amqp": "AMQP 0-9-1", "amqp10": "AMQP 1-0", "mqtt": "MQTT", "stomp": "STOMP", "http": "HTTP"}[c.Protocol],
		"ssl":      c.TLS, "connected_at": c.Since.UnixMilli(), "client_properties": translate.ToJSON(properties),
	}
	fields["peer_host"], fields["peer_port"] = splitAddress(c.Peer)
	if c.Local != "" {
		fields["host"], fields["port"] = splitAddress(c.Local)
	}
	if hasChannels(c) {
		fields["channels"] = len(sessions)
	}
	if c.Name != "" {
		fields["user_provided_name"] = c.Name
	}
	if blocked {
		fields["state"] = "blocked"
	}
	return fields
}

func closeConnections(r *request) (any, error) {
	found := r.connections()
	if len(found) == 0 && r.names["connection"] != "" {
		return nil, errNotFound
	}
	reason := fmt.Sprintf("%.200s", cmp.Or(r.Header.Get("X-Reason"), "Closed via management plugin"))
	for _, c := range found {
		c.Close(reason)
	}
	return http.StatusNoContent, nil
}

func (r *request) channelDetails(c auth.Connection, number int) object {
	host, port := splitAddress(c.Peer)
	return object{
		"name": fmt.Sprintf("%s (%d)", connectionName(c), number), "number": number, "node": r.site.Name(), "user": c.User,
		"connection_name": connectionName(c), "peer_host": host, "peer_port": port,
	}
}

func (r *request) channels() (all []object) {
	for _, c := range r.connections() {
		if !hasChannels(c) {
			continue
		}
		sessions, _ := c.Client.Describe()
		for _, s := range sessions {
			channel := r.channelDetails(c, s.ID)
			maps.Copy(channel, object{
				"vhost": c.Vhost, "consumer_count": s.Consumers, "messages_unacknowledged": s.Unacked, "messages_unconfirmed": s.Unconfirmed, "state": "running",
				"prefetch_count": s.Prefetch, "confirm": s.Confirming, "transactional": s.Transactional,
				"connection_details": object{"name": channel["connection_name"], "peer_host": channel["peer_host"], "peer_port": channel["peer_port"]},
			})
			all = append(all, channel)
		}
	}
	return all
}

func oneChannel(r *request) (any, error) {
	name := r.names["channel"]
	found := slices.DeleteFunc(r.channels(), func(channel object) bool { return channel["name"] != name })
	return first(r, found, func(channel object) object {
		channel["consumer_details"] = slices.DeleteFunc(r.consumers(), func(c object) bool { return c["channel_details"].(object)["name"] != name })
		return channel
	})
}

func (r *request) consumers() []object {
	connections, all := r.site.ConnectionsByClient(), []object{}
	for _, c := range r.site.Broker.Inventory.Consumers(r.scope()) {
		options, channel, activity := translate.ToJSON(c.Spec.Arguments.Table()).(object), object{}, "up"
		if c.Standby {
			activity = "waiting"
		}
		if c.Spec.Priority != 0 {
			options["x-priority"] = c.Spec.Priority
		}
		if c.Spec.Selector != nil {
			options["x-selector"] = c.Spec.Selector.String()
		}
		if connection, ok := connections[c.Client]; ok { // a shovel or a poll has none
			channel = r.channelDetails(connection, c.Channel)
		}
		all = append(all, object{
			"consumer_tag": c.Spec.Tag, "queue": object{"name": c.Spec.Queue, "vhost": c.Vhost}, "channel_details": channel,
			"ack_required": !c.Spec.AutoAck, "exclusive": c.Spec.Exclusive, "prefetch_count": c.Prefetch, "arguments": options,
			"active": !c.Standby, "activity_status": activity, "consumer_timeout": c.Timeout.Milliseconds(),
		})
	}
	return all
}
