package wire

import "github.com/ferrymq/ferry/node/internal/props"

// Limits is what the server offers and the client then chooses. Zero means no limit.
type Limits struct {
	Channels         uint16
	FrameBytes       uint32
	HeartbeatSeconds uint16
}

func (l *Limits) fields(c *codec) {
	number(c, &l.Channels, 2)
	number(c, &l.FrameBytes, 4)
	number(c, &l.HeartbeatSeconds, 2)
}

// ConnectionStart is connection.start.
type ConnectionStart struct {
	Major, Minor        uint8
	Properties          props.Table
	Mechanisms, Locales string
}

func (m *ConnectionStart) fields(c *codec) {
	number(c, &m.Major, 1)
	number(c, &m.Minor, 1)
	c.table(&m.Properties)
	c.long(&m.Mechanisms)
	c.long(&m.Locales)
}

// ConnectionStartOk is connection.start-ok.
type ConnectionStartOk struct {
	Properties                  props.Table
	Mechanism, Response, Locale string
}

func (m *ConnectionStartOk) fields(c *codec) {
	c.table(&m.Properties)
	c.short(&m.Mechanism)
	c.long(&m.Response)
	c.short(&m.Locale)
}

// ConnectionTune is connection.tune.
type ConnectionTune struct{ Limits }

// ConnectionTuneOk is connection.tune-ok.
type ConnectionTuneOk struct{ Limits }

// ConnectionOpen is connection.open.
type ConnectionOpen struct{ Vhost string }

func (m *ConnectionOpen) fields(c *codec) {
	c.short(&m.Vhost)
	c.short(new(string))
	c.bits()
}

// ConnectionOpenOk is connection.open-ok.
type ConnectionOpenOk struct{}

func (*ConnectionOpenOk) fields(c *codec) { c.short(new(string)) }

// ConnectionClose is connection.close.
type ConnectionClose struct{ Reason }

// ConnectionCloseOk is connection.close-ok.
type ConnectionCloseOk struct{ noArguments }

// ConnectionBlocked is connection.blocked.
type ConnectionBlocked struct{ Reason string }

func (m *ConnectionBlocked) fields(c *codec) { c.short(&m.Reason) }

// ConnectionUnblocked is connection.unblocked.
type ConnectionUnblocked struct{ noArguments }

// ConnectionUpdateSecret is connection.update-secret.
type ConnectionUpdateSecret struct{ Secret, Reason string }

func (m *ConnectionUpdateSecret) fields(c *codec) {
	c.long(&m.Secret)
	c.short(&m.Reason)
}

// ConnectionUpdateSecretOk is connection.update-secret-ok.
type ConnectionUpdateSecretOk struct{ noArguments }

// ChannelOpen is channel.open.
type ChannelOpen struct{}

func (*ChannelOpen) fields(c *codec) { c.short(new(string)) }

// ChannelOpenOk is channel.open-ok.
type ChannelOpenOk struct{}

func (*ChannelOpenOk) fields(c *codec) { c.long(new(string)) }

// ChannelFlow is channel.flow.
type ChannelFlow struct{ Active bool }

func (m *ChannelFlow) fields(c *codec) { c.bits(&m.Active) }

// ChannelFlowOk is channel.flow-ok.
type ChannelFlowOk struct{ Active bool }

func (m *ChannelFlowOk) fields(c *codec) { c.bits(&m.Active) }

// ChannelClose is channel.close.
type ChannelClose struct{ Reason }

// ChannelCloseOk is channel.close-ok.
type ChannelCloseOk struct{ noArguments }

// AccessRequest is access.request, which clients of AMQP 0-9 send for a ticket. Its realm and flags mean nothing.
type AccessRequest struct{}

func (*AccessRequest) fields(c *codec) {
	c.short(new(string))
	c.bits(new(bool))
}

// AccessRequestOk is access.request-ok.
type AccessRequestOk struct{ Ticket uint16 }

func (m *AccessRequestOk) fields(c *codec) { number(c, &m.Ticket, 2) }
