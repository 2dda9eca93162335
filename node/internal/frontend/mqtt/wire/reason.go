package wire

import "fmt"

// Reason is a reason code of MQTT 5. From Unspecified up, it is a failure.
type Reason byte

// The reasons that Ferry sends or acts on. In a SUBACK, 0 to 2 are the QoS granted.
const (
	Success                 Reason = 0x00
	NoMatchingSubscribers   Reason = 0x10
	NoSubscriptionExisted   Reason = 0x11
	Unspecified             Reason = 0x80
	MalformedPacket         Reason = 0x81
	ProtocolError           Reason = 0x82
	ImplementationSpecific  Reason = 0x83
	UnsupportedVersion      Reason = 0x84
	ClientIDNotValid        Reason = 0x85
	BadUserNameOrPassword   Reason = 0x86
	NotAuthorized           Reason = 0x87
	ServerUnavailable       Reason = 0x88
	ServerShuttingDown      Reason = 0x8B
	BadAuthenticationMethod Reason = 0x8C
	KeepAliveTimeout        Reason = 0x8D
	SessionTakenOver        Reason = 0x8E
	TopicFilterInvalid      Reason = 0x8F
	TopicNameInvalid        Reason = 0x90
	PacketIDNotFound        Reason = 0x92
	ReceiveMaximumExceeded  Reason = 0x93
	TopicAliasInvalid       Reason = 0x94
	PacketTooLarge          Reason = 0x95
	QuotaExceeded           Reason = 0x97
	AdministrativeAction    Reason = 0x98
)

// Failed reports whether the reason is a failure.
func (r Reason) Failed() bool { return r >= Unspecified }

// returnCode is the nearest code in a CONNACK of 3.1.1, if there is one.
func (r Reason) returnCode() (code byte, ok bool) {
	switch r {
	case Success:
		return 0, true
	case UnsupportedVersion:
		return 1, true
	case ClientIDNotValid:
		return 2, true
	case ServerUnavailable, QuotaExceeded, ImplementationSpecific:
		return 3, true
	case BadUserNameOrPassword:
		return 4, true
	case NotAuthorized:
		return 5, true
	}
	return 0, false
}

// Error is a failure with the reason code that tells a client of it.
type Error struct {
	Reason Reason
	Text   string
}

func (e *Error) Error() string { return e.Text }

// Errorf makes an Error.
func Errorf(reason Reason, format string, args ...any) error {
	return &Error{Reason: reason, Text: fmt.Sprintf(format, args...)}
}
