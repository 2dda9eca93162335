package status

import "github.com/ferrymq/ferry/federation"

// Code is the type of a problem.
type Code = federation.Code

// The codes. The catalogue says what each means.
const (
	AwaitingApply          Code = "awaiting-apply"
	BacklogFull            Code = "backlog-full"
	BacklogSkipping        Code = "backlog-skipping"
	CatchUpIncomplete      Code = "catch-up-incomplete"
	CertificateExpiring    Code = "certificate-expiring"
	CertificateUnusable    Code = "certificate-unusable"
	ClockSkew              Code = "clock-skew"
	ClockUnset             Code = "clock-unset"
	DeadLettersWaiting     Code = "dead-letters-waiting"
	DestinationFull        Code = "destination-full"
	DestinationUnreachable Code = "destination-unreachable"
	DiskFailing            Code = "disk-failing"
	DiskFull               Code = "disk-full"
	DiskStalled            Code = "disk-stalled"
	KeysExposed            Code = "keys-exposed"
	LimitNear              Code = "limit-near"
	LimitReached           Code = "limit-reached"
	LinkCapped             Code = "link-capped"
	LinkDown               Code = "link-down"
	LinkPaused             Code = "link-paused"
	LinkStalled            Code = "link-stalled"
	MessagesDamaged        Code = "messages-damaged"
	MessagesLost           Code = "messages-lost"
	MessagesParked         Code = "messages-parked"
	MessagesRefused        Code = "messages-refused"
	NoQuorum               Code = "no-quorum"
	OriginForked           Code = "origin-forked"
	OutsideDown            Code = "outside-down"
	TransformPaused        Code = "transform-paused"
	OutsideStranded        Code = "outside-stranded"
	ParkedDropped          Code = "parked-dropped"
	QueueFull              Code = "queue-full"
	QueueMissing           Code = "queue-missing"
	QueueTypePending       Code = "queue-type-pending"
	JoinConflict           Code = "join-conflict"
	PasswordsSealed        Code = "passwords-sealed"
	RekeyUnfinished        Code = "rekey-unfinished"
	ReplicaBehind          Code = "replica-behind"
	ReplicaFailing         Code = "replica-failing"
	ReplicaRemoved         Code = "replica-removed"
	ReplicaUnreachable     Code = "replica-unreachable"
	RetainedFull           Code = "retained-full"
	RouteStalled           Code = "route-stalled"
	SignatureMissing       Code = "signature-missing"
	SiteCloned             Code = "site-cloned"
	SiteRetired            Code = "site-retired"
	SiteRevoked            Code = "site-revoked"
	SiteSilent             Code = "site-silent"
	SiteUnreachable        Code = "site-unreachable"
	StoreDamaged           Code = "store-damaged"
	StoreIncomplete        Code = "store-incomplete"
	TCPFallback            Code = "tcp-fallback"
	TCPUnavailable         Code = "tcp-unavailable"
	TokenKeysMissing       Code = "token-keys-missing"
	TokenKeysStale         Code = "token-keys-stale"
	TopologySuperseded     Code = "topology-superseded"
	TopologyUnreadable     Code = "topology-unreadable"
)

// private reports whether the message may quote a machine's own settings or files. Other sites are told only what the code means.
func private(c Code) bool {
	switch c {
	case OutsideDown, CertificateUnusable, TokenKeysMissing, TokenKeysStale, DiskFailing, StoreDamaged, StoreIncomplete, KeysExposed:
		return true
	}
	return false
}

// slowToShow reports whether a node that has just started needs a link or some traffic before it can see the problem.
func slowToShow(c Code) bool {
	switch c {
	case LinkStalled, RouteStalled, SiteUnreachable, DestinationFull, BacklogFull, LimitReached, LimitNear, TCPFallback,
		ClockSkew, SiteCloned, TopologyUnreadable, DiskFailing, DiskStalled, TokenKeysStale:
		return true
	}
	return false
}
