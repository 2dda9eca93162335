package wire

// Connect is a client's first packet.
type Connect struct {
	Version    Version
	Legacy     bool // the client speaks MQTT 3.1, and Version is 3.1.1, whose packets have the same form
	Bridge     bool // a broker that asks, as Mosquitto does in 3.1.1, not to be sent its own messages
	CleanStart bool
	KeepAlive  uint16 // in seconds
	ClientID   string
	User       string
	Password   string
	Properties Properties
	Will       *Publish
}

const bridgeBit = 0x80

// The flags of a CONNECT.
const (
	flagReserved   = 0x01
	flagCleanStart = 0x02
	flagWill       = 0x04
	flagWillQoS    = 0x18
	flagWillRetain = 0x20
	flagPassword   = 0x40
	flagUser       = 0x80
)

// Decode reads a CONNECT. After an error, Version is the one to answer in, or 0 if this is not MQTT at all.
func (c *Connect) Decode(packet Packet) error {
	d := decoder{rest: packet.Body}
	name, level := d.text(), d.byte()
	if d.err != nil || name != "MQTT" && name != "MQIsdp" {
		return Errorf(MalformedPacket, "the protocol's name is not MQTT")
	}
	c.Version, c.Bridge = Version(level&^bridgeBit), level&bridgeBit != 0
	if c.Legacy = name == "MQIsdp" && c.Version == 3; c.Legacy {
		c.Version = V311
	} else if name != "MQTT" || c.Version != V311 && c.Version != V5 {
		c.Version = V311
		return Errorf(UnsupportedVersion, "protocol level %d is not supported; use MQTT 3.1, 3.1.1 or 5", level&^bridgeBit)
	}
	flags := d.byte()
	c.CleanStart, c.KeepAlive = flags&flagCleanStart != 0, d.uint16()
	if c.Legacy { // it ignores the bits that do not apply
		if flags &^= flagReserved; flags&flagWill == 0 {
			flags &^= flagWillQoS | flagWillRetain
		}
	}
	if flags&flagReserved != 0 || flags&flagWillQoS == flagWillQoS ||
		flags&flagWill == 0 && flags&(flagWillQoS|flagWillRetain) != 0 ||
		c.Version == V311 && flags&(flagUser|flagPassword) == flagPassword {
		d.fail(MalformedPacket, "the connect flags 0x%02X are not valid", flags)
	}
	d.properties(c.Version, inConnect, &c.Properties)
	if c.Properties.Has(AuthenticationData) && !c.Properties.Has(AuthenticationMethod) {
		d.fail(ProtocolError, "there is authentication data, but no method")
	}
	c.ClientID = d.text()
	if flags&flagWill != 0 {
		c.Will = &Publish{QoS: flags & flagWillQoS >> 3, Retain: flags&flagWillRetain != 0}
		d.properties(c.Version, inWill, &c.Will.Properties)
		c.Will.Topic, c.Will.Payload = d.text(), d.binary()
	}
	// In MQTT 3.1 the packet may end before the credentials that its flags announce.
	if flags&flagUser != 0 && (!c.Legacy || len(d.rest) > 0) {
		c.User = d.text()
	}
	if flags&flagPassword != 0 && (!c.Legacy || len(d.rest) > 0) {
		c.Password = string(d.binary())
	}
	return d.end()
}

// AppendConnack appends the answer to a CONNECT, or nothing if 3.1.1 has no code for the reason.
func AppendConnack(dst []byte, version Version, sessionPresent bool, reason Reason, properties *Properties) []byte {
	code, ok := reason.returnCode()
	if version == V5 {
		code = byte(reason)
	} else if !ok {
		return dst
	}
	at := len(dst) + 1
	dst = append(dst, byte(TypeConnack)<<4, 0, bit(sessionPresent), code)
	return fillLength(properties.append(dst, version), at, 0)
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Disconnect is a client's last packet.
type Disconnect struct {
	Reason     Reason
	Properties Properties
}

// Decode reads a DISCONNECT.
func (p *Disconnect) Decode(packet Packet, version Version) error {
	d := decoder{rest: packet.Body}
	p.Reason = d.outcome(version, inDisconnect, &p.Properties)
	return d.end()
}

// outcome reads the reason and properties that end some packets of MQTT 5, where either may be left out.
func (d *decoder) outcome(version Version, allowed propertySet, properties *Properties) (reason Reason) {
	if version == V5 && len(d.rest) > 0 {
		if reason = Reason(d.byte()); len(d.rest) > 0 {
			d.properties(version, allowed, properties)
		}
	}
	return reason
}

// AppendDisconnect appends a server's DISCONNECT, which only MQTT 5 has.
func AppendDisconnect(dst []byte, reason Reason, text string) []byte {
	at := len(dst) + 1
	dst = append(dst, byte(TypeDisconnect)<<4, 0, byte(reason))
	return fillLength((&Properties{ReasonString: text}).append(dst, V5), at, 0)
}

// AppendPingresp appends the answer to a PINGREQ.
func AppendPingresp(dst []byte) []byte { return append(dst, byte(TypePingresp)<<4, 0) }
