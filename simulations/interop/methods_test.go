//go:build interop

package interop

import "strings"

// method describes an AMQP method. A field is NAME:TYPE, or just NAME for a bit; reserved fields are called _.
type method struct {
	class, id uint16
	fields    string
}

const (
	closeFields = "code:u16 text:short class:u16 method:u16"
	tuneFields  = "channel-max:u16 frame-max:u32 heartbeat:u16"
	linkFields  = "_:u16 destination:short source:short key:short no-wait arguments:table"
	// propertyFields are a message's properties, in the order of their flags.
	propertyFields = "content-type:short content-encoding:short headers:table delivery-mode:u8 priority:u8 " +
		"correlation-id:short reply-to:short expiration:short message-id:short timestamp:u64 type:short user-id:short app-id:short"
)

var methods = map[string]method{
	"connection.start":    {10, 10, "_:u16 server:table"},
	"connection.tune":     {10, 30, tuneFields},
	"connection.tune-ok":  {10, 31, tuneFields},
	"connection.open":     {10, 40, "vhost:short _:short _"},
	"connection.open-ok":  {10, 41, ""},
	"connection.close":    {10, 50, closeFields},
	"connection.close-ok": {10, 51, ""},
	"channel.open":        {20, 10, "_:short"},
	"channel.open-ok":     {20, 11, ""},
	"channel.flow":        {20, 20, "active"},
	"channel.flow-ok":     {20, 21, "active"},
	"channel.close":       {20, 40, closeFields},
	"channel.close-ok":    {20, 41, ""},
	"exchange.declare":    {40, 10, "_:u16 exchange:short type:short passive durable auto-delete internal no-wait arguments:table"},
	"exchange.declare-ok": {40, 11, ""},
	"exchange.delete":     {40, 20, "_:u16 exchange:short if-unused no-wait"},
	"exchange.delete-ok":  {40, 21, ""},
	"exchange.bind":       {40, 30, linkFields},
	"exchange.bind-ok":    {40, 31, ""},
	"exchange.unbind":     {40, 40, linkFields},
	"exchange.unbind-ok":  {40, 51, ""},
	"queue.declare":       {50, 10, "_:u16 queue:short passive durable exclusive auto-delete no-wait arguments:table"},
	"queue.declare-ok":    {50, 11, "queue:short messages:u32 consumers:u32"},
	"queue.bind":          {50, 20, "_:u16 queue:short exchange:short key:short no-wait arguments:table"},
	"queue.bind-ok":       {50, 21, ""},
	"queue.purge":         {50, 30, "_:u16 queue:short no-wait"},
	"queue.purge-ok":      {50, 31, "messages:u32"},
	"queue.delete":        {50, 40, "_:u16 queue:short if-unused if-empty no-wait"},
	"queue.delete-ok":     {50, 41, "messages:u32"},
	"queue.unbind":        {50, 50, "_:u16 queue:short exchange:short key:short arguments:table"},
	"queue.unbind-ok":     {50, 51, ""},
	"basic.qos":           {60, 10, "size:u32 count:u16 global"},
	"basic.qos-ok":        {60, 11, ""},
	"basic.consume":       {60, 20, "_:u16 queue:short consumer:short no-local no-ack exclusive no-wait arguments:table"},
	"basic.consume-ok":    {60, 21, "consumer:short"},
	"basic.cancel":        {60, 30, "consumer:short no-wait"},
	"basic.cancel-ok":     {60, 31, "consumer:short"},
	"basic.publish":       {60, 40, "_:u16 exchange:short key:short mandatory immediate"},
	"basic.return":        {60, 50, "code:u16 text:short exchange:short key:short"},
	"basic.deliver":       {60, 60, "consumer:short tag:u64 redelivered exchange:short key:short"},
	"basic.get":           {60, 70, "_:u16 queue:short no-ack"},
	"basic.get-ok":        {60, 71, "tag:u64 redelivered exchange:short key:short messages:u32"},
	"basic.get-empty":     {60, 72, ""},
	"basic.ack":           {60, 80, "tag:u64 multiple"},
	"basic.reject":        {60, 90, "tag:u64 requeue"},
	"basic.recover":       {60, 110, "requeue"},
	"basic.recover-ok":    {60, 111, ""},
	"basic.nack":          {60, 120, "tag:u64 multiple requeue"},
	"confirm.select":      {85, 10, "no-wait"},
	"confirm.select-ok":   {85, 11, ""},
	"tx.select":           {90, 10, ""},
	"tx.select-ok":        {90, 11, ""},
	"tx.commit":           {90, 20, ""},
	"tx.commit-ok":        {90, 21, ""},
	"tx.rollback":         {90, 30, ""},
	"tx.rollback-ok":      {90, 31, ""},
}

type field struct{ name, kind string }

func fieldsOf(list string) (fields []field) {
	for word := range strings.FieldsSeq(list) {
		name, kind, _ := strings.Cut(word, ":")
		fields = append(fields, field{name, kind})
	}
	return fields
}

func methodName(class, id uint16) string {
	for name, m := range methods {
		if m.class == class && m.id == id {
			return name
		}
	}
	return "unknown"
}

func hasContent(name string) bool {
	return name == "basic.deliver" || name == "basic.get-ok" || name == "basic.return"
}

func hasReply(name string, values words) bool {
	_, synchronous := methods[name+"-ok"]
	return synchronous && !values.has("no-wait")
}
