package node_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// request takes "METHOD /path", and headers as names and values. The user is "" for guest.
func (s *site) request(user, line, body string, headers ...string) (status int, answer string) {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, "http://"+s.Status().Listeners.HTTP+path, strings.NewReader(body))
	check(s.t, err)
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	if user != "" {
		request.SetBasicAuth(user, testPassword)
	}
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	return response.StatusCode, string(text)
}

// manage plays lines of "METHOD path [body] => status [part of the answer]" below /api/.
func (s *site) manage(user, script string) {
	s.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		ask, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		words := append(strings.SplitN(ask, " ", 3), "")
		status, answer := s.request(user, words[0]+" /api/"+words[1], words[2])
		if code, part, _ := strings.Cut(want, " "); code != fmt.Sprint(status) || !strings.Contains(answer, part) {
			s.t.Errorf("%.200s gave %d %.600s, want %s", ask, status, answer, want)
		}
	}
}

func TestManagementDeclaresListsAndDeletes(t *testing.T) {
	t.Parallel()
	standalone(t).manage("", `
		GET whoami => 200 {"name":"guest","tags":["administrator"]}
		GET vhosts/%2F => 200 "name":"/"
		GET queues/no => 404 Object Not Found
		GET queues/%2f/ => 200 []
		GET nothing => 404 Object Not Found
		POST overview => 405
		GET health/checks/alarms => 200 {"status":"ok"}
		GET health/checks/protocol-listener/amqp091,stomp => 503 "missing":["stomp"]
		GET health/checks/port-listener/1 => 503 "missing":1
		PUT queues/%2F/q {"durable":true,"arguments":{"x-max-length":10}} => 201
		PUT queues/%2F/q {"durable":"true","arguments":{"x-max-length":10},"node":"any"} => 204
		PUT queues/%2F/q {} => 400 inequivalent arg 'durable'
		PUT queues/%2F/a%2Fb {"arguments":[]} => 201
		PUT queues/%2F/.. => 201
		DELETE queues/%2F/.. => 204
		PUT queues/%2F/s {"durable":true,"arguments":{"x-queue-type":"stream","x-max-age":"1h"}} => 201
		GET queues/%2F/s?columns=type,arguments.x-max-age => 200 {"arguments":{"x-max-age":"1h"},"type":"stream"}
		PUT queues/%2F/bad {"durable": => 400 bad_request
		PUT queues/%2F/bad {"exclusive":true} => 400 exclusive
		PUT queues/%2F/bad {"arguments":{"x-expires":0}} => 400 x-expires
		PUT queues/%2F/bad {"a":"`+strings.Repeat("a", 64<<10)+`"} => 413 limit
		PUT queues/%2F/`+strings.Repeat("a", 256)+` => 400 limit
		PUT queues/%2F/amq.x => 401 not_authorised
		PUT queues/no/q => 404 vhost_not_found
		GET queues?columns=name => 200 [{"name":"a/b"},{"name":"q"},{"name":"s"}]
		GET queues?page=2&page_size=2&sort=name&sort_reverse=true&columns=name => 200 "items":[{"name":"a/b"}],"page":2,"page_count":2
		GET queues?page=1&name=^Q&use_regex=true => 200 "filtered_count":1,
		GET queues?page=1&name=. => 200 "items":[]
		GET queues?page=2 => 400 page_out_of_range
		GET queues?page=1&page_size=501 => 400 invalid_pagination_parameters
		PUT exchanges/%2F/x {"type":"topic"} => 201
		PUT exchanges/%2F/x {"type":"topic"} => 204
		GET exchanges/%2F/amq.default => 200 "name":"","type":"direct"
		POST bindings/%2F/e/x/q/q {"routing_key":"a.#"} => 201
		POST bindings/%2F/e/x/q/q {"routing_key":"a b/~"} => 201
		POST bindings/%2F/e/x/q/q => 201
		POST bindings/%2F/e/x/q/no => 404 no queue 'no'
		POST bindings/%2F/e/amq.headers/e/x {"arguments":{"a":1}} => 201
		GET exchanges/%2F/x/bindings/destination => 200 "properties_key":"~
		GET queues/%2F/q/bindings?columns=properties_key => 200 [{"properties_key":"q"},{"properties_key":"~"},{"properties_key":"a+b%2F%7E"},{"properties_key":"a.%23"}]
		GET bindings/%2F/e/x/q/q/a.%23 => 200 "routing_key":"a.#"
		DELETE bindings/%2F/e/x/q/q/a.%2523 => 204
		DELETE bindings/%2F/e/x/q/q/a.%2523 => 404
		DELETE exchanges/%2F/x?if-unused=true => 400 in use
		DELETE exchanges/%2F/x?if-unused=yes => 400 true or false
		DELETE exchanges/%2F/x => 204
		DELETE exchanges/%2F/x => 404
		DELETE exchanges/%2F/amq.topic => 401`)
}

func TestManagementPublishesAndGets(t *testing.T) {
	t.Parallel()
	const publish, get = `POST exchanges/%2F/amq.default/publish {"routing_key":"q",`, `POST queues/%2F/q/get {"encoding":"auto",`
	const counts = "columns=message_stats.ack,message_stats.deliver_get,message_stats.publish,message_stats.redeliver"
	standalone(t).manage("", `
		PUT queues/%2F/dead => 201
		PUT queues/%2F/q {"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}} => 201
		`+publish+`"payload":"hello","payload_encoding":"string","properties":{"delivery_mode":2,"timestamp":5,"headers":{"a":1}}} => 200 {"routed":true}
		`+publish+`"payload":"/w==","payload_encoding":"base64"} => 200 {"routed":true}
		`+publish+`"payload":"!","payload_encoding":"base64"} => 400 base64
		`+publish+`"payload":"","payload_encoding":"string","properties":{"colour":1}} => 400 colour
		POST exchanges/%2F//publish {"routing_key":"no","payload":"","payload_encoding":"string"} => 200 {"routed":false}
		POST exchanges/%2F/no/publish {} => 404 exchange_not_found
		`+get+`"count":1} => 400 ackmode
		`+get+`"count":9,"ackmode":"ack_requeue_true"} => 200 "payload":"/w==","payload_bytes":1,"payload_encoding":"base64"
		DELETE queues/%2F/q?if-empty=true => 400 not empty
		`+get+`"count":"1","ackmode":"ack_requeue_false","truncate":2} => 200 "payload":"he","payload_bytes":5,"payload_encoding":"string","properties":{"delivery_mode":2,"headers":{"a":1},"timestamp":5},"redelivered":true
		`+get+`"count":9,"ackmode":"reject_requeue_false"} => 200 /w==
		`+get+`"count":9,"ackmode":"ack_requeue_true"} => 200 []
		GET queues?sort=messages&columns=name,messages => 200 [{"messages":0,"name":"q"},{"messages":1,"name":"dead"}]
		GET queues/%2F/q?`+counts+` => 200 "message_stats":{"ack":1,"deliver_get":4,"publish":2,"redeliver":2}
		DELETE queues/%2F/dead/contents => 204
		DELETE queues/%2F/q => 204
		GET overview?`+counts+` => 200 "message_stats":{"ack":1,"deliver_get":4,"publish":3,"redeliver":2}
		GET overview => 200 "queue_totals":{"messages":0,`)
}

func TestManagementGivesRates(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	s.manage("", `
		PUT queues/%2F/busy => 201
		PUT queues/%2F/idle => 201`)
	s.network.until("a rate shows", func() bool {
		s.manage("", `POST exchanges/%2F//publish {"routing_key":"busy","payload":"","payload_encoding":"string"} => 200`)
		var overview struct {
			Stats struct {
				Publish struct{ Rate float64 } `json:"publish_details"`
			} `json:"message_stats"`
			Depth struct {
				Ready struct{ Rate float64 } `json:"messages_ready_details"`
			} `json:"queue_totals"`
		}
		_, answer := s.request("", "GET /api/overview", "")
		check(t, json.Unmarshal([]byte(answer), &overview))
		return overview.Stats.Publish.Rate > 0 && overview.Depth.Ready.Rate > 0
	})
	s.manage("", `
		GET queues?sort=message_stats.publish_details.rate&columns=name => 200 [{"name":"idle"},{"name":"busy"}]
		GET queues/%2F/idle => 200 "publish":0,"publish_details":{"rate":0}`)
}

func TestManagementListsAndClosesConnections(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.open(rabbit.Config{Properties: rabbit.Table{"connection_name": "till"}}, "amqp://"+s.Status().Listeners.AMQP)
	c.declare("q", nil)
	c.consume("q", 7)
	s.device("sensor")
	name := url.PathEscape(c.connection.LocalAddr().String() + " -> " + s.Status().Listeners.AMQP)
	s.manage("", `
		GET connections?columns=protocol,user_provided_name => 200 [{"protocol":"AMQP 0-9-1","user_provided_name":"till"},{"protocol":"MQTT","user_provided_name":"sensor"}]
		GET connections/`+name+` => 200 "connection_name":"till"
		GET connections/`+name+`/channels => 200 "consumer_count":1
		GET consumers/%2F?columns=queue.name,prefetch_count,channel_details.number => 200 [{"channel_details":{"number":1},"prefetch_count":7,"queue":{"name":"q"}}]
		GET channels/`+name+`%20(1)?columns=state,messages_unconfirmed => 200 {"messages_unconfirmed":0,"state":"running"}
		GET channels/`+name+`%20(2) => 404
		GET consumers?columns=active,consumer_timeout => 200 {"active":true,"consumer_timeout":0}
		GET nodes?columns=being_drained,enabled_plugins,run_queue => 200 [{"being_drained":false,"enabled_plugins":[],"run_queue":0}]
		GET feature-flags => 200 []
		GET overview => 200 "object_totals":{"channels":1,"connections":2,"consumers":
		DELETE connections/no => 404`)
	closed := c.connection.NotifyClose(make(chan *rabbit.Error, 1))
	status, _ := s.request("", "DELETE /api/connections/"+name, "", "X-Reason", "moving house")
	equal(t, "the close", fmt.Sprint(status, next(t, closed)), `204 Exception (320) Reason: "CONNECTION_FORCED - moving house"`)
	s.manage("", "GET connections/username/guest => 200 sensor\nDELETE connections/username/guest => 204")
	s.network.until("all have gone", func() bool {
		_, answer := s.request("", "GET /api/connections", "")
		return answer == "[]\n"
	})
}

func TestManagementKeepsToRolesAndPermissions(t *testing.T) {
	t.Parallel()
	s := configured(t, t.TempDir(), userEntry("root", "role = 'admin'\n"+allRights)+userEntry("watch", "role = 'monitor'")+
		userEntry("till", "configure = '^till'")+userEntry("stock", "vhost = 'stock'"))
	s.manage("", "GET overview => 401 not_authorized")
	s.manage("root", "PUT queues/%2F/q => 201\nPUT queues/stock/q => 401\nGET users => 200 rabbit_password_hashing_sha256")
	s.manage("root", `
		GET users/watch => 200 "tags":["monitoring"]
		GET users/nobody/permissions => 404
		GET permissions/%2F/till => 200 "configure":"^till"
		GET permissions/stock/till => 404
		GET vhosts/stock/permissions?columns=user => 200 [{"user":"stock"}]
		PUT users/new {} => 400 only the topology
		DELETE vhosts/stock => 400 ferry apply
		PUT parameters/shovel/%2F/s {} => 400 [[shovel]]`)
	s.manage("", "PUT policies/%2F/p {} => 401")
	s.manage("watch", `
		GET users/root => 401 role
		GET queues/stock => 200
		GET queues/%2F/q => 200 consumer_details
		DELETE queues/%2F/q => 401 configure access
		DELETE connections/username/root => 401 role
		GET definitions => 401 role
		GET users => 401 role`)
	s.manage("till", `
		PUT queues/%2F/till => 201
		GET queues/%2F/till => 200
		GET queues => 401 role
		GET connections => 401 role
		GET queues/stock/q => 401 access to vhost
		GET queues/absent/q => 401 access to vhost
		DELETE queues/%2F/q/contents => 401 read access
		POST queues/%2F/q/get {"count":1,"ackmode":"ack_requeue_true","encoding":"auto"} => 401 read access
		POST exchanges/%2F/amq.topic/publish {"routing_key":"","payload":"","payload_encoding":"string"} => 401 write access`)
	status, _ := s.request("root", "DELETE /api/queues/%2F/q", "", "Origin", "https://other.example")
	equal(t, "a page of another origin", status, http.StatusUnauthorized)
	for user, want := range map[string]int{"": 401, "till": 403, "watch": 200} {
		status, _ := s.request(user, "GET /metrics", "")
		equal(t, "metrics for "+user, status, want)
	}
	_, export := s.request("root", "GET /api/definitions", "")
	s.manage("root", "POST definitions "+strings.TrimSpace(export)+" => 204\n"+
		"POST definitions "+strings.Replace(strings.TrimSpace(export), "^till", ".*", 1)+` => 400 permissions of user \"till\"`)
}

func TestDefinitionsMoveToAnotherNode(t *testing.T) {
	t.Parallel()
	_, all := start(t, sites("a")+`
		[[exchange]]
		name = "late"
		type = "topic"
		delayed = true
		[[queue]]
		name = "big"
		ttl = "1m"
		dispatch = "random"
		bind = [{ exchange = "late", key = "#", where = "total > 10" }]`)
	from, to := all[0], standalone(t)
	from.device("sensor").listen("a/#")
	_, export := from.request("", "GET /api/definitions/%2F", "")
	status, answer := to.request("", "POST /api/definitions/%2F", "\ufeff"+export)
	equal(t, answer, status, http.StatusNoContent)
	_, again := to.request("", "GET /api/definitions/%2F", "")
	equal(t, "the second export", again, export)
	var file struct{ Queues, Exchanges, Bindings []any }
	check(t, json.Unmarshal([]byte(export), &file))
	equal(t, "what is exported", fmt.Sprint(len(file.Queues), len(file.Exchanges), len(file.Bindings)), "1 1 1")
	const queue = `POST definitions {"queues":[{"name":"new"}`
	to.manage("", `
		GET bindings/%2F/e/late/q/big => 200 "where":"total \u003e 10"
		`+queue+`],"policies":[{"name":"p"}]} => 400 nothing was imported
		`+queue+`],"users":[{"name":"u"}]} => 400 user
		`+queue+`],"vhosts":[{"name":"v"}]} => 400 vhost
		`+queue+`,{"name":"odd","arguments":{"x-expires":0}}]} => 400 nothing was imported
		POST definitions {} => 400 nothing was imported
		GET queues/%2F/new => 404
		`+queue+`,{"name":"big"}]} => 400 the 1 definitions before it`)
}
