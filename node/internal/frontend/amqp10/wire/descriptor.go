package wire

// Descriptor is the code of a described type.
type Descriptor uint64

// The described types.
const (
	Unknown Descriptor = 0

	OpenType        Descriptor = 0x10
	BeginType       Descriptor = 0x11
	AttachType      Descriptor = 0x12
	FlowType        Descriptor = 0x13
	TransferType    Descriptor = 0x14
	DispositionType Descriptor = 0x15
	DetachType      Descriptor = 0x16
	EndType         Descriptor = 0x17
	CloseType       Descriptor = 0x18
	errorType       Descriptor = 0x1d

	Received Descriptor = 0x23
	Accepted Descriptor = 0x24
	Rejected Descriptor = 0x25
	Released Descriptor = 0x26
	Modified Descriptor = 0x27

	SourceType Descriptor = 0x28
	TargetType Descriptor = 0x29

	CoordinatorType    Descriptor = 0x30
	DeclareType        Descriptor = 0x31
	DischargeType      Descriptor = 0x32
	Declared           Descriptor = 0x33
	transactionalState Descriptor = 0x34

	SASLMechanisms Descriptor = 0x40
	SASLInit       Descriptor = 0x41
	SASLChallenge  Descriptor = 0x42
	SASLResponse   Descriptor = 0x43
	SASLOutcome    Descriptor = 0x44

	HeaderSection         Descriptor = 0x70
	DeliveryAnnotations   Descriptor = 0x71
	MessageAnnotations    Descriptor = 0x72
	PropertiesSection     Descriptor = 0x73
	ApplicationProperties Descriptor = 0x74
	DataSection           Descriptor = 0x75
	SequenceSection       Descriptor = 0x76
	ValueSection          Descriptor = 0x77
	FooterSection         Descriptor = 0x78

	// These filters are in Apache's registry.
	NoLocalFilter  Descriptor = 0x468c_0000_0003
	SelectorFilter Descriptor = 0x468c_0000_0004
	// RabbitMQ gives its filter only a name, so this number is never sent.
	StreamOffsetFilter Descriptor = 1<<64 - 1
)

// descriptorsByName is needed because a peer may send either form.
var descriptorsByName = map[string]Descriptor{
	"amqp:open:list": OpenType, "amqp:begin:list": BeginType, "amqp:attach:list": AttachType, "amqp:flow:list": FlowType,
	"amqp:transfer:list": TransferType, "amqp:disposition:list": DispositionType, "amqp:detach:list": DetachType,
	"amqp:end:list": EndType, "amqp:close:list": CloseType, "amqp:error:list": errorType,

	"amqp:received:list": Received, "amqp:accepted:list": Accepted, "amqp:rejected:list": Rejected,
	"amqp:released:list": Released, "amqp:modified:list": Modified,
	"amqp:source:list": SourceType, "amqp:target:list": TargetType,

	"amqp:coordinator:list": CoordinatorType, "amqp:declare:list": DeclareType, "amqp:discharge:list": DischargeType,
	"amqp:declared:list": Declared, "amqp:transactional-state:list": transactionalState,

	"amqp:sasl-mechanisms:list": SASLMechanisms, "amqp:sasl-init:list": SASLInit, "amqp:sasl-challenge:list": SASLChallenge,
	"amqp:sasl-response:list": SASLResponse, "amqp:sasl-outcome:list": SASLOutcome,

	"amqp:header:list": HeaderSection, "amqp:delivery-annotations:map": DeliveryAnnotations,
	"amqp:message-annotations:map": MessageAnnotations, "amqp:properties:list": PropertiesSection,
	"amqp:application-properties:map": ApplicationProperties, "amqp:data:binary": DataSection,
	"amqp:amqp-sequence:list": SequenceSection, "amqp:amqp-value:*": ValueSection, "amqp:footer:map": FooterSection,

	"apache.org:no-local-filter:list": NoLocalFilter, "apache.org:selector-filter:string": SelectorFilter,
	"rabbitmq:stream-offset-spec": StreamOffsetFilter,
}
