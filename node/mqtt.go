package node

import (
	"cmp"
	"math"
	"time"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	// DefaultMQTT is where "ferry run" takes MQTT clients. A program that embeds a node gets no such listener unless it asks.
	DefaultMQTT = "127.0.0.1:1883"

	maxKeepAlive = math.MaxUint16 * time.Second
)

// MQTTOptions are the choices of the MQTT front end, on all its listeners.
type MQTTOptions struct {
	Exchange         string        // the topic exchange that holds the topics; default: amq.topic
	MaxKeepAlive     time.Duration // imposed on MQTT 5 clients that ask for more, or for none; 0: no limit
	MaxSessionExpiry time.Duration // ends a session whose client has been away for this long; 0: no limit
	RefusedFilters   []string      // topic filters that nobody may subscribe to, such as "#"
}

func mqttSettings() []setting {
	return []setting{
		{name: "mqtt_exchange", set: func(c *Config, text string) (mistake, fix string) {
			if text == "" || len(text) > math.MaxUint8 {
				return cannotBe("mqtt_exchange", text), `name a topic exchange, such as "amq.topic"`
			}
			c.MQTTOptions.Exchange = text
			return "", ""
		}},
		{name: "mqtt_max_keep_alive", read: func(c *Config, value tomlfile.Value) {
			most, given := value.Duration()
			if c.MQTTOptions.MaxKeepAlive = most; given && (most <= 0 || most > maxKeepAlive || most%time.Second != 0) {
				value.Report("mqtt_max_keep_alive must be from 1 to 65535 whole seconds", `write a time such as "60s"`)
			}
		}},
		{name: "mqtt_max_session_expiry", read: func(c *Config, value tomlfile.Value) {
			most, given := value.Duration()
			if c.MQTTOptions.MaxSessionExpiry = most; given && most < time.Second {
				value.Report("mqtt_max_session_expiry must be at least a second", `write a time such as "30d"`)
			}
		}},
		{name: "mqtt_refused_filters", read: func(c *Config, value tomlfile.Value) {
			for _, each := range value.List() {
				filter, given := each.Text()
				if err := mqtt.CheckFilter(filter); given && err != nil {
					each.Report(tomlfile.Quote(filter)+" is not a topic filter", err.Error())
				}
				c.MQTTOptions.RefusedFilters = append(c.MQTTOptions.RefusedFilters, filter)
			}
		}},
	}
}

// openSessions runs whether or not MQTT has a listener, so that stored sessions stay private and still expire.
func (n *service) openSessions() (err error) {
	n.sessions, err = n.broker.OpenSessions(cmp.Or(max(n.config.MQTTOptions.MaxSessionExpiry, 0), session.Forever), n.gate.PermitOf)
	n.onClose(n.sessions.Close)
	return err
}

func (n *service) newMQTT() frontEnd {
	chosen := n.config.MQTTOptions
	return mqtt.New(n.gate, n.sessions, mqtt.Options{
		Logger: n.config.Logger, Sites: n.directory.JSON, Exchange: chosen.Exchange, RefusedFilters: chosen.RefusedFilters,
		MaxKeepAlive: min(chosen.MaxKeepAlive+time.Second-1, maxKeepAlive).Truncate(time.Second),
	})
}
