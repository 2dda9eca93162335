package wire

import "math"

// Each performative has the fields that Ferry uses. Read leaves any fault in the Fields.

// Open starts a connection.
type Open struct {
	ContainerID, Hostname string
	MaxFrameBytes         uint32
	ChannelMax            uint16
	IdleMillis            uint32
	Offered, Properties   Value
}

func (p *Open) Read(f *Fields) {
	p.ContainerID, p.Hostname = string(f.Text()), string(f.Text())
	p.MaxFrameBytes, p.ChannelMax, p.IdleMillis = f.Uint(math.MaxUint32), uint16(f.Up(math.MaxUint16, math.MaxUint16)), f.Uint(0)
	f.Skip(2)
	p.Offered = f.Next()
	f.Skip(1)
	p.Properties = f.Next()
}

// Append appends the frame.
func (p *Open) Append(dst []byte) []byte {
	b := BeginFrame(dst, 0, OpenType)
	b.String(p.ContainerID)
	b.Optional(String8, p.Hostname)
	b.Uint(p.MaxFrameBytes)
	b.Ushort(p.ChannelMax)
	b.Uint(p.IdleMillis)
	b.Null()
	b.Null()
	b.Value(p.Offered)
	b.Null()
	b.Value(p.Properties)
	return b.EndFrame(0)
}

// Begin starts a session.
type Begin struct {
	Answers                                                   bool // it answers a begin on the same channel
	NextOutgoingID, IncomingWindow, OutgoingWindow, HandleMax uint32
}

func (p *Begin) Read(f *Fields) {
	_, p.Answers = f.Optional(math.MaxUint16)
	p.NextOutgoingID, p.IncomingWindow, p.OutgoingWindow = f.Required().Uint(0), f.Required().Uint(0), f.Required().Uint(0)
	p.HandleMax = f.Uint(math.MaxUint32)
}

// Append appends the frame.
func (p *Begin) Append(dst []byte, channel uint16) []byte {
	b := BeginFrame(dst, channel, BeginType)
	if p.Answers {
		b.Ushort(channel)
	} else {
		b.Null()
	}
	b.Uint(p.NextOutgoingID)
	b.Uint(p.IncomingWindow)
	b.Uint(p.OutgoingWindow)
	b.Uint(p.HandleMax)
	return b.EndFrame(0)
}

// The modes in which a sender settles.
const (
	SendUnsettled = 0
	SendSettled   = 1
	SendMixed     = 2
)

// Attach starts a link.
type Attach struct {
	Name                         string
	Handle                       uint32
	Receiver                     bool // the role of whoever sends it
	SendMode, ReceiveMode        uint8
	Source, Target               Value
	InitialCount                 uint32
	MaxMessageBytes              uint64 // 0: any
	Offered, Desired, Properties Value
}

func (p *Attach) Read(f *Fields) {
	p.Name, p.Handle, p.Receiver = string(f.Required().Text()), f.Required().Uint(0), f.Required().Bool()
	p.SendMode, p.ReceiveMode = uint8(f.Up(SendMixed, SendMixed)), uint8(f.Up(1, 0))
	p.Source, p.Target = f.Next(), f.Next()
	f.Skip(2)
	p.InitialCount, p.MaxMessageBytes = f.Uint(0), f.Up(math.MaxUint64, 0)
	p.Offered, p.Desired, p.Properties = f.Next(), f.Next(), f.Next()
}

// Append appends the frame.
func (p *Attach) Append(dst []byte, channel uint16) []byte {
	b := BeginFrame(dst, channel, AttachType)
	b.String(p.Name)
	b.Uint(p.Handle)
	b.Bool(p.Receiver)
	b.Ubyte(p.SendMode)
	b.Ubyte(p.ReceiveMode)
	b.Value(p.Source)
	b.Value(p.Target)
	b.Null()
	b.Null()
	if p.Receiver {
		b.Null()
	} else {
		b.Uint(p.InitialCount)
	}
	if p.MaxMessageBytes == 0 {
		b.Null()
	} else {
		b.Add(AppendUlong(b.Bytes, p.MaxMessageBytes))
	}
	b.Value(p.Offered)
	b.Value(p.Desired)
	b.Value(p.Properties)
	return b.EndFrame(0)
}

// Flow tells of a session's windows and, with a handle, of a link's credit.
type Flow struct {
	NextIncomingID, IncomingWindow, NextOutgoingID, OutgoingWindow uint32

	OnLink, HasCredit                        bool
	Handle, DeliveryCount, Credit, Available uint32
	Drain, Echo                              bool
	Properties                               Value
}

// Read gives 0 for an id or a count that the peer does not know yet, because Ferry starts all of its own there.
func (p *Flow) Read(f *Fields) {
	p.NextIncomingID, p.IncomingWindow, p.NextOutgoingID, p.OutgoingWindow = f.Uint(0), f.Required().Uint(0), f.Required().Uint(0), f.Required().Uint(0)
	p.Handle, p.OnLink = f.OptionalUint()
	p.DeliveryCount = f.Uint(0)
	p.Credit, p.HasCredit = f.OptionalUint()
	p.Available, p.Drain, p.Echo, p.Properties = f.Uint(0), f.Bool(), f.Bool(), f.Next()
}

// Append appends the frame.
func (p *Flow) Append(dst []byte, channel uint16) []byte {
	b := BeginFrame(dst, channel, FlowType)
	b.Uint(p.NextIncomingID)
	b.Uint(p.IncomingWindow)
	b.Uint(p.NextOutgoingID)
	b.Uint(p.OutgoingWindow)
	for _, number := range [...]uint32{p.Handle, p.DeliveryCount, p.Credit, p.Available} {
		if p.OnLink {
			b.Uint(number)
		} else {
			b.Null()
		}
	}
	b.Flag(p.Drain)
	b.Flag(p.Echo)
	return b.EndFrame(0)
}

// Transfer carries a message, or a part of one.
type Transfer struct {
	Handle                 uint32
	First                  bool // it has an id, which only a delivery's first frame must
	ID, Format             uint32
	Settled, More, Aborted bool
	State                  State
}

func (p *Transfer) Read(f *Fields) {
	p.Handle = f.Required().Uint(0)
	p.ID, p.First = f.OptionalUint()
	f.Skip(1)
	p.Format, p.Settled, p.More = f.Uint(0), f.Bool(), f.Bool()
	f.Skip(1)
	p.State.read(f)
	f.Skip(1)
	p.Aborted = f.Bool()
}

// MaxTransferBytes is the most that a transfer frame with no state takes beside its payload.
const MaxTransferBytes = 40

// Append appends the frame but for its payload. The delivery's tag is its id.
func (p *Transfer) Append(dst []byte, channel uint16, payloadBytes int) []byte {
	b := BeginFrame(dst, channel, TransferType)
	if b.Uint(p.Handle); p.First {
		b.Uint(p.ID)
		b.Add(be.AppendUint32(append(b.Bytes, Binary8, 4), p.ID))
		b.Uint(p.Format)
	} else {
		b.Null()
		b.Null()
		b.Null()
	}
	b.Bool(p.Settled)
	if b.Flag(p.More); p.Aborted || !p.State.IsZero() {
		b.Null()
		b.State(&p.State)
		b.Null()
		b.Flag(p.Aborted)
	}
	return b.EndFrame(payloadBytes)
}

// Disposition tells of the state of a range of deliveries.
type Disposition struct {
	Receiver    bool // the role of whoever sends it
	First, Last uint32
	Settled     bool
	State       State
}

func (p *Disposition) Read(f *Fields) {
	p.Receiver, p.First = f.Required().Bool(), f.Required().Uint(0)
	p.Last, p.Settled = f.Uint(p.First), f.Bool()
	p.State.read(f)
}

// Append appends the frame.
func (p *Disposition) Append(dst []byte, channel uint16) []byte {
	b := BeginFrame(dst, channel, DispositionType)
	b.Bool(p.Receiver)
	b.Uint(p.First)
	b.Uint(p.Last)
	b.Flag(p.Settled)
	b.State(&p.State)
	return b.EndFrame(0)
}

// Detach ends a link. Unless it is Closed, a durable terminus stays.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

func (p *Detach) Read(f *Fields) {
	p.Handle, p.Closed, p.Error = f.Required().Uint(0), f.Bool(), f.Error()
}

// Append appends the frame.
func (p *Detach) Append(dst []byte, channel uint16) []byte {
	b := BeginFrame(dst, channel, DetachType)
	b.Uint(p.Handle)
	b.Flag(p.Closed)
	b.Error(p.Error)
	return b.EndFrame(0)
}

// AppendEnding appends an end or a close. The error may be nil.
func AppendEnding(dst []byte, channel uint16, performative Descriptor, e *Error) []byte {
	b := BeginFrame(dst, channel, performative)
	b.Error(e)
	return b.EndFrame(0)
}
