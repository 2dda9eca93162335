package node_test

import (
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	rabbit "github.com/rabbitmq/amqp091-go"
)

// letter is a message by the meanings in the manual's table, with its body and one header.
type letter map[string]string

const (
	letterBody   = "Body"
	letterHeader = "Headers"
	replyRow     = "Reply address"
	binaryRow    = "Correlation that is not text"
)

// speaker is a client of one protocol, which knows the names of properties only from its column of the table.
type speaker struct {
	replyTo string                             // where it takes answers
	send    func(address string, l letter)     // to a reply address, or if that is empty to the topic
	receive func(answer bool) (message letter) // from the topic, or from where it takes answers
}

// propertyTable gives, for each protocol, the name of each meaning that it carries.
func propertyTable(t *testing.T) map[string]map[string]string {
	page, err := os.ReadFile("../docs/reference/between-protocols.md")
	check(t, err)
	_, table, _ := strings.Cut(string(page), "| Meaning |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows, columns := strings.Split(table, "\n"), map[string]map[string]string{}
	for i, protocol := range strings.Split(strings.Trim(rows[0], " |"), " | ") {
		columns[protocol] = map[string]string{}
		for _, row := range rows[2:] {
			cells := strings.Split(row, "|")
			if name := regexp.MustCompile("`(.*?)`").FindStringSubmatch(cells[i+2]); name != nil && cells[1] != " Headers " {
				columns[protocol][strings.TrimSpace(cells[1])] = name[1]
			}
		}
	}
	return columns
}

// goFields reads and writes a Go client's struct by the table's names.
type goFields struct {
	of    reflect.Value
	names map[string]string
}

func (f goFields) field(meaning string) reflect.Value {
	return f.of.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, strings.ReplaceAll(f.names[meaning], "_", "")) })
}

func (f goFields) write(l letter) {
	for meaning, text := range l {
		if meaning == binaryRow {
			decoded, _ := base64.StdEncoding.DecodeString(text)
			text = string(decoded)
		}
		number, _ := strconv.Atoi(strings.Replace(text, "true", "2", 1))
		if field := f.field(meaning); field.IsValid() {
			for _, value := range []any{text, []byte(text), uint8(number), time.Unix(int64(number), 0), new(uint32(number / 1000))} {
				if reflect.TypeOf(value) == field.Type() {
					field.Set(reflect.ValueOf(value))
				}
			}
		}
	}
}

func (f goFields) read(l letter) letter {
	for meaning := range f.names {
		if field := f.field(meaning); field.IsValid() && !field.IsZero() {
			switch value := field.Interface().(type) {
			case time.Time:
				l[meaning] = fmt.Sprint(value.Unix())
			case *uint32: // the time that is left, which the test's patience keeps within a minute of the whole
				l[meaning] = fmt.Sprint((*value + 59) / 60 * 60_000)
			case []byte:
				l[meaning] = string(value)
			default:
				l[meaning] = fmt.Sprint(value)
			}
		}
	}
	if delete(l, binaryRow); strings.Contains(l["Correlation"], "\xff") {
		l[binaryRow] = base64.StdEncoding.EncodeToString([]byte(l["Correlation"]))
		delete(l, "Correlation")
	}
	return l
}

func amqpSpeaker(s *site, names map[string]string) speaker {
	c := s.connect()
	c.declare("amqp", nil)
	c.declare("amqp-answers", nil)
	c.bind("amqp", "amq.topic", "pairs.*")
	inboxes := map[bool]<-chan rabbit.Delivery{false: c.consume("amqp", 0), true: c.consume("amqp-answers", 0)}
	return speaker{"amqp-answers", func(address string, l letter) {
		message := rabbit.Publishing{Body: []byte(l[letterBody]), Headers: rabbit.Table{"Shop": l[letterHeader]}}
		goFields{reflect.ValueOf(&message).Elem(), names}.write(l)
		exchange := ""
		if address == "" {
			exchange, address = "amq.topic", "pairs.new"
		}
		c.accepted(c.offer(exchange, address, message))
	}, func(answer bool) letter {
		got := next(s.t, inboxes[answer])
		l := goFields{reflect.ValueOf(got), names}.read(letter{letterBody: string(got.Body), letterHeader: fmt.Sprint(got.Headers["Shop"])})
		l["Persistent"] = fmt.Sprint(l["Persistent"] == "2")
		return l
	}}
}

func mqttSpeaker(s *site, names map[string]string) speaker {
	inboxes := map[bool]*device{false: s.device("topic").listen("pairs/+"), true: s.device("answers").listen("answers/" + s.name)}
	return speaker{"answers/" + s.name, func(address string, l letter) {
		properties := &paho.PublishProperties{User: paho.UserProperties{{Key: "Shop", Value: l[letterHeader]}}}
		goFields{reflect.ValueOf(properties).Elem(), names}.write(l)
		if address == "" {
			address = "pairs/new"
		}
		inboxes[false].send(&paho.Publish{Topic: address, QoS: 1, Payload: []byte(l[letterBody]), Properties: properties})
	}, func(answer bool) letter {
		got := next(s.t, inboxes[answer].inbox)
		return goFields{reflect.ValueOf(*got.Properties), names}.read(letter{
			letterBody: string(got.Payload), letterHeader: got.Properties.User.Get("Shop"), "Persistent": fmt.Sprint(got.QoS > 0),
		})
	}}
}

func rename[T any](from map[string]T, names map[string]string, back bool, into map[string]string) map[string]string {
	for meaning, name := range names {
		if back {
			meaning, name = name, meaning
		}
		if value, ok := from[meaning]; ok {
			into[name] = fmt.Sprint(value)
		}
	}
	return into
}

func stompSpeaker(s *site, names map[string]string) speaker {
	inboxes := map[bool]*stompClient{false: s.stomp().subscribe("/topic/pairs.*"), true: s.stomp()}
	return speaker{"/temp-queue/answers", func(address string, l letter) {
		if address == "" {
			address = "/topic/pairs.new"
		}
		inboxes[true].send("SEND", rename(l, names, false, letter{"destination": address, "Shop": l[letterHeader]}), l[letterBody])
	}, func(answer bool) letter {
		headers, body := inboxes[answer].expect("MESSAGE")
		return rename(headers, names, true, letter{letterBody: body, letterHeader: headers["Shop"]})
	}}
}

func httpSpeaker(s *site, names map[string]string) speaker {
	queues := map[bool]string{false: "http", true: "http-answers"}
	for _, queue := range queues {
		s.callAPI("PUT", "/queues/"+queue, nil, nil)
	}
	s.callAPI("POST", "/bind", letter{"exchange": "amq.topic", "key": "pairs.*", "queue": "http"}, nil)
	return speaker{"http-answers", func(address string, l letter) {
		message := map[string]any{"exchange": "", "key": address, "body_base64": []byte(l[letterBody]), "headers": letter{"Shop": l[letterHeader]}}
		for name, value := range rename(l, names, false, letter{}) {
			message[name] = value
		}
		if address == "" {
			message["exchange"], message["key"] = "amq.topic", "pairs.new"
		}
		s.callAPI("POST", "/publish", message, nil)
	}, func(answer bool) letter {
		var polled struct{ Messages []map[string]any }
		s.callAPI("POST", "/queues/"+queues[answer]+"/poll?lease=1h&wait="+patience.String(), nil, &polled)
		equal(s.t, "messages", len(polled.Messages), 1)
		got := polled.Messages[0]
		body, _ := base64.StdEncoding.DecodeString(fmt.Sprint(got["body_base64"]))
		return rename(got, names, true, letter{letterBody: string(body), letterHeader: fmt.Sprint(got["headers"].(map[string]any)["Shop"])})
	}}
}

func TestEveryPairOfProtocolsFollowsTheTable(t *testing.T) {
	t.Parallel()
	table := propertyTable(t)
	_, both := start(t, sites("a", "b")+"[[federation]]\nexchange = 'amq.topic'\nacross = '*'\n")
	speakers := map[[2]string]speaker{}
	for _, s := range both {
		for protocol, join := range map[string]func(*site, map[string]string) speaker{"AMQP 0-9-1": amqpSpeaker, "MQTT 5": mqttSpeaker, "STOMP": stompSpeaker, "HTTP": httpSpeaker} {
			speakers[[2]string{protocol, s.name}] = join(s, table[protocol])
		}
	}
	whole := letter{
		"Content type": "text/x-order", "Correlation": "c-1", binaryRow: "AP8=", replyRow: "", "Expiry": "600000", "Persistent": "true",
		"Content encoding": "identity", "Priority": "4", "The sender's id for it": "m-1", "Time": "1700000000", "Type": "order",
		"Application": "till", "The sender's login": "guest",
	}
	equal(t, "the table's rows", slices.Sorted(maps.Keys(table["AMQP 0-9-1"])), slices.Sorted(maps.Keys(whole)))
	whole[letterBody], whole[letterHeader] = "\x00\xffé", "café 7"
	for from, asker := range speakers {
		for _, without := range []string{binaryRow, "Correlation"} {
			sent := maps.Clone(whole)
			delete(sent, without)
			sent[replyRow] = asker.replyTo
			asker.send("", sent)
			for to, service := range speakers {
				got, want := service.receive(false), maps.Clone(sent)
				maps.DeleteFunc(want, func(meaning, _ string) bool {
					return table["AMQP 0-9-1"][meaning] != "" && (table[from[0]][meaning] == "" || table[to[0]][meaning] == "")
				})
				want[replyRow] = got[replyRow] // held by the answer
				equal(t, fmt.Sprint(from, " to ", to), got, want)
				reply := letter{letterBody: fmt.Sprint("\xff", to), letterHeader: "back", "Persistent": "true", "Correlation": "c-2"}
				service.send(got[replyRow], reply)
				equal(t, fmt.Sprint(to, " answering ", from), asker.receive(true), reply)
			}
		}
	}
}

func TestSTOMPAndHTTPShareASubscriptionAcrossSites(t *testing.T) {
	t.Parallel()
	n, both := start(t, sites("a", "b")+"[[federation]]\nexchange = 'amq.topic'\nacross = '*'\n")
	a, b := both[0], both[1]
	b.callAPI("PUT", "/subscriptions/audit", letter{"topic": "orders.#"}, nil)
	n.until("a knows the subscription", func() bool { return len(a.Status().Subscriptions) == 1 })
	a.callAPI("POST", "/publish", letter{"exchange": "amq.topic", "key": "orders.1", "body": "polled"}, nil)
	var polled struct{ Messages []struct{ Body, Ack string } }
	b.callAPI("POST", "/subscriptions/audit/poll?wait="+patience.String(), nil, &polled)
	equal(t, "the poll", fmt.Sprint(len(polled.Messages), polled.Messages[0].Body), "1polled")
	b.callAPI("POST", "/ack", map[string][]string{"acks": {polled.Messages[0].Ack}}, nil)

	member := a.stomp()
	member.send("SUBSCRIBE", letter{"id": "1", "destination": "/topic/orders.#", "shared-subscription": "audit"}, "")
	b.stomp().send("SEND", letter{"destination": "/topic/orders.2"}, "pushed")
	_, body := member.expect("MESSAGE")
	equal(t, "the member's message", body, "pushed")
}
