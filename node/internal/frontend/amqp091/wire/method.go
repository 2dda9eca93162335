package wire

import (
	"encoding/binary"
	"fmt"
	"reflect"
)

// Method is a pointer to one of this package's method types.
type Method interface{ fields(c *codec) }

type noArguments struct{}

func (*noArguments) fields(*codec) {}

// ID is a class number in the upper half and a method number in the lower.
type ID uint32

// The methods that have a coding of their own.
const (
	IDBasicPublish ID = 60<<16 | 40
	IDBasicDeliver ID = 60<<16 | 60
	IDBasicAck     ID = 60<<16 | 80
)

// String returns the method's name in the specification.
func (id ID) String() string {
	if kind, ok := kinds[id]; ok {
		return kind.name
	}
	return fmt.Sprintf("method %d of class %d", uint16(id), uint16(id>>16))
}

// CutID splits the payload of a method frame.
func CutID(payload []byte) (id ID, arguments []byte, err error) {
	if len(payload) < 4 {
		return 0, nil, Errorf(FrameError, "a method frame of %d bytes is too short", len(payload))
	}
	return ID(binary.BigEndian.Uint32(payload)), payload[4:], nil
}

// ParseMethod decodes a method. The result shares no memory with arguments.
func ParseMethod(id ID, arguments []byte) (Method, error) {
	kind, ok := kinds[id]
	if !ok {
		return nil, Errorf(NotImplemented, "%v is not known", id)
	}
	method, c := kind.create(), codec{data: arguments, decoding: true}
	method.fields(&c)
	return method, c.finish(id)
}

// AppendMethod appends a method frame.
func AppendMethod(dst []byte, channel uint16, method Method) []byte {
	c := codec{data: startMethod(dst, channel, ids[reflect.TypeOf(method)])}
	method.fields(&c)
	return endFrame(c.data, len(dst))
}

func startMethod(dst []byte, channel uint16, id ID) []byte {
	return binary.BigEndian.AppendUint32(startFrame(dst, FrameMethod, channel), uint32(id))
}

type kind struct {
	name   string
	create func() Method
}

func kindOf[T any, M interface {
	*T
	Method
}](name string) kind {
	return kind{name, func() Method { return M(new(T)) }}
}

var ids = func() map[reflect.Type]ID {
	ids := make(map[reflect.Type]ID, len(kinds))
	for id, kind := range kinds {
		ids[reflect.TypeOf(kind.create())] = id
	}
	return ids
}()

var kinds = map[ID]kind{
	10<<16 | 10:  kindOf[ConnectionStart]("connection.start"),
	10<<16 | 11:  kindOf[ConnectionStartOk]("connection.start-ok"),
	10<<16 | 30:  kindOf[ConnectionTune]("connection.tune"),
	10<<16 | 31:  kindOf[ConnectionTuneOk]("connection.tune-ok"),
	10<<16 | 40:  kindOf[ConnectionOpen]("connection.open"),
	10<<16 | 41:  kindOf[ConnectionOpenOk]("connection.open-ok"),
	10<<16 | 50:  kindOf[ConnectionClose]("connection.close"),
	10<<16 | 51:  kindOf[ConnectionCloseOk]("connection.close-ok"),
	10<<16 | 60:  kindOf[ConnectionBlocked]("connection.blocked"),
	10<<16 | 61:  kindOf[ConnectionUnblocked]("connection.unblocked"),
	10<<16 | 70:  kindOf[ConnectionUpdateSecret]("connection.update-secret"),
	10<<16 | 71:  kindOf[ConnectionUpdateSecretOk]("connection.update-secret-ok"),
	20<<16 | 10:  kindOf[ChannelOpen]("channel.open"),
	20<<16 | 11:  kindOf[ChannelOpenOk]("channel.open-ok"),
	20<<16 | 20:  kindOf[ChannelFlow]("channel.flow"),
	20<<16 | 21:  kindOf[ChannelFlowOk]("channel.flow-ok"),
	20<<16 | 40:  kindOf[ChannelClose]("channel.close"),
	20<<16 | 41:  kindOf[ChannelCloseOk]("channel.close-ok"),
	30<<16 | 10:  kindOf[AccessRequest]("access.request"),
	30<<16 | 11:  kindOf[AccessRequestOk]("access.request-ok"),
	40<<16 | 10:  kindOf[ExchangeDeclare]("exchange.declare"),
	40<<16 | 11:  kindOf[ExchangeDeclareOk]("exchange.declare-ok"),
	40<<16 | 20:  kindOf[ExchangeDelete]("exchange.delete"),
	40<<16 | 21:  kindOf[ExchangeDeleteOk]("exchange.delete-ok"),
	40<<16 | 30:  kindOf[ExchangeBind]("exchange.bind"),
	40<<16 | 31:  kindOf[ExchangeBindOk]("exchange.bind-ok"),
	40<<16 | 40:  kindOf[ExchangeUnbind]("exchange.unbind"),
	40<<16 | 51:  kindOf[ExchangeUnbindOk]("exchange.unbind-ok"),
	50<<16 | 10:  kindOf[QueueDeclare]("queue.declare"),
	50<<16 | 11:  kindOf[QueueDeclareOk]("queue.declare-ok"),
	50<<16 | 20:  kindOf[QueueBind]("queue.bind"),
	50<<16 | 21:  kindOf[QueueBindOk]("queue.bind-ok"),
	50<<16 | 30:  kindOf[QueuePurge]("queue.purge"),
	50<<16 | 31:  kindOf[QueuePurgeOk]("queue.purge-ok"),
	50<<16 | 40:  kindOf[QueueDelete]("queue.delete"),
	50<<16 | 41:  kindOf[QueueDeleteOk]("queue.delete-ok"),
	50<<16 | 50:  kindOf[QueueUnbind]("queue.unbind"),
	50<<16 | 51:  kindOf[QueueUnbindOk]("queue.unbind-ok"),
	60<<16 | 10:  kindOf[BasicQos]("basic.qos"),
	60<<16 | 11:  kindOf[BasicQosOk]("basic.qos-ok"),
	60<<16 | 20:  kindOf[BasicConsume]("basic.consume"),
	60<<16 | 21:  kindOf[BasicConsumeOk]("basic.consume-ok"),
	60<<16 | 30:  kindOf[BasicCancel]("basic.cancel"),
	60<<16 | 31:  kindOf[BasicCancelOk]("basic.cancel-ok"),
	60<<16 | 40:  kindOf[BasicPublish]("basic.publish"),
	60<<16 | 50:  kindOf[BasicReturn]("basic.return"),
	60<<16 | 60:  kindOf[BasicDeliver]("basic.deliver"),
	60<<16 | 70:  kindOf[BasicGet]("basic.get"),
	60<<16 | 71:  kindOf[BasicGetOk]("basic.get-ok"),
	60<<16 | 72:  kindOf[BasicGetEmpty]("basic.get-empty"),
	60<<16 | 80:  kindOf[BasicAck]("basic.ack"),
	60<<16 | 90:  kindOf[BasicReject]("basic.reject"),
	60<<16 | 100: kindOf[BasicRecoverAsync]("basic.recover-async"),
	60<<16 | 110: kindOf[BasicRecover]("basic.recover"),
	60<<16 | 111: kindOf[BasicRecoverOk]("basic.recover-ok"),
	60<<16 | 120: kindOf[BasicNack]("basic.nack"),
	85<<16 | 10:  kindOf[ConfirmSelect]("confirm.select"),
	85<<16 | 11:  kindOf[ConfirmSelectOk]("confirm.select-ok"),
	90<<16 | 10:  kindOf[TxSelect]("tx.select"),
	90<<16 | 11:  kindOf[TxSelectOk]("tx.select-ok"),
	90<<16 | 20:  kindOf[TxCommit]("tx.commit"),
	90<<16 | 21:  kindOf[TxCommitOk]("tx.commit-ok"),
	90<<16 | 30:  kindOf[TxRollback]("tx.rollback"),
	90<<16 | 31:  kindOf[TxRollbackOk]("tx.rollback-ok"),
}
