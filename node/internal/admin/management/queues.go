package management

import (
	"cmp"
	"errors"
	"math"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

const classic = "classic"

func queueRoutes() []route {
	return []route{
		{"GET queues", auth.Monitor, listQueues},
		{"GET queues/detailed", auth.Monitor, listQueues},
		{"GET queues/{vhost}", auth.Monitor, listQueues},
		{"GET queues/{vhost}/{queue}", auth.Client, showQueue},
		{"PUT queues/{vhost}/{queue}", auth.Client, acting(declareQueue)},
		{"DELETE queues/{vhost}/{queue}", auth.Client, acting(deleteQueue)},
		{"DELETE queues/{vhost}/{queue}/contents", auth.Client, acting(purgeQueue)},
	}
}

func listQueues(r *request) (any, error) {
	return list(r, r.site.Broker.Inventory.Queues(r.scope()), r.renderQueue)
}

func showQueue(r *request) (any, error) {
	return first(r, r.site.Broker.Inventory.Queues(r.scope()), func(q vhosts.QueueDetails) object {
		fields := r.renderQueue(q)
		if r.who.Role >= auth.Monitor { // it tells of other users' connections
			fields["consumer_details"] = r.consumers()
		}
		return fields
	})
}

func queueType(spec routing.QueueSpec) string { return *cmp.Or(spec.Type, new(classic)) }

// defineQueue always names the type among the arguments, as RabbitMQ 4 does.
func defineQueue(q vhosts.QueueDetails, arguments props.Table) object {
	return object{
		"name": q.Spec.Name, "vhost": q.Vhost, "durable": q.Spec.Durable, "auto_delete": q.Spec.AutoDelete,
		"arguments": translate.ToJSON(arguments.Set("x-queue-type", queueType(q.Spec))),
	}
}

func (r *request) renderQueue(q vhosts.QueueDetails) object {
	fields := defineQueue(q, q.Arguments())
	fields["type"], fields["exclusive"] = queueType(q.Spec), q.Spec.Exclusive
	fields["node"], fields["state"], fields["consumers"] = r.site.Name(), "running", q.Consumers
	fields["message_stats"] = messageStats(q.Traffic.Entered, q.Traffic, q.Rates)
	return withDepth(fields, q)
}

func messageStats(published int64, t queue.Traffic, rates queue.Rates) object {
	stats := object{}
	setFigure(stats, "publish", published, rates.Entered)
	setFigure(stats, "deliver_get", t.Delivered, rates.Delivered)
	setFigure(stats, "redeliver", t.Redelivered, rates.Redelivered)
	setFigure(stats, "ack", t.Acked, rates.Acked)
	return stats
}

func setFigure[N int | int64](into object, name string, figure N, perSecond float64) {
	into[name], into[name+"_details"] = figure, object{"rate": float64(int64(math.Round(perSecond*10))) / 10}
}

// withDepth adds up queues. What waits behind a full one counts as ready, since it is work for the consumers.
func withDepth(into object, queues ...vhosts.QueueDetails) object {
	var ready, unacked int
	var rates queue.Rates
	for _, q := range queues {
		ready, unacked = ready+q.Ready+q.Waiting, unacked+q.Unacked
		rates.Ready, rates.Unacked = rates.Ready+q.Rates.Ready, rates.Unacked+q.Rates.Unacked
	}
	setFigure(into, "messages", ready+unacked, rates.Ready+rates.Unacked)
	setFigure(into, "messages_ready", ready, rates.Ready)
	setFigure(into, "messages_unacknowledged", unacked, rates.Unacked)
	return into
}

// declaration is a queue or an exchange, as a request or a file of definitions gives it.
type declaration struct {
	Name         string  `json:"name"`
	Vhost        string  `json:"vhost"`
	Type         string  `json:"type"`
	Durable      boolean `json:"durable"`
	AutoDelete   boolean `json:"auto_delete"`
	Internal     boolean `json:"internal"`
	Exclusive    boolean `json:"exclusive"`
	Arguments    table   `json:"arguments"`
	OwnArguments table   `json:"ferry_arguments"`
}

func (d declaration) checkName() error {
	if d.Name == "" {
		return errors.New("it has no name")
	}
	return translate.CheckName("its name", d.Name)
}

func (d declaration) queue(client *broker.Client) (routing.QueueSpec, error) {
	spec := routing.QueueSpec{Name: d.Name, Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete)}
	if d.Exclusive {
		return spec, errors.New("an exclusive queue would end with this request")
	}
	options := overlay(props.Table(d.Arguments), props.Table(d.OwnArguments))
	if _, typed := options.Get("x-queue-type"); !typed && d.Type != "" {
		options = options.Set("x-queue-type", d.Type)
	}
	err := cmp.Or(d.checkName(), arguments.Queue(&spec, client.QueueArguments(d.Name, options)))
	return spec, err
}

func declareQueue(r *request, client *broker.Client) (any, error) {
	var d declaration
	if err := r.read(smallBodyBytes, &d); err != nil {
		return nil, err
	}
	d.Name = r.names["queue"]
	spec, err := d.queue(client)
	if err != nil {
		return nil, err
	}
	status := declaredStatus(r.hasQueue())
	_, err = client.DeclareQueue(spec, false)
	return status, err
}

func declaredStatus(existed bool) int {
	if existed {
		return http.StatusNoContent
	}
	return http.StatusCreated
}

func (r *request) hasQueue() bool { return len(r.site.Broker.Inventory.Queues(r.scope())) > 0 }

func deleteQueue(r *request, client *broker.Client) (any, error) {
	ifUnused, badUnused := r.flag("if-unused")
	ifEmpty, badEmpty := r.flag("if-empty")
	if err := cmp.Or(badUnused, badEmpty); err != nil {
		return nil, err
	}
	if !r.hasQueue() {
		return nil, errNotFound
	}
	_, err := client.DeleteQueue(r.names["queue"], ifUnused, ifEmpty)
	return http.StatusNoContent, err
}

func purgeQueue(r *request, client *broker.Client) (any, error) {
	if !r.hasQueue() {
		return nil, errNotFound
	}
	_, err := client.PurgeQueue(r.names["queue"])
	return http.StatusNoContent, err
}
