package wire

// Terminus is a link's source or its target.
type Terminus struct {
	Address      string
	Durable      uint32
	ExpiryPolicy string
	Dynamic      bool
	Capabilities Value

	// A target has none of these.
	DistributionMode string
	Filter           Value
	DefaultOutcome   State
	Outcomes         Value
}

// ParseTerminus reads a value of SourceType or TargetType.
func ParseTerminus(v Value, kind Descriptor) (t Terminus, err error) {
	f := fieldsOf(v, kind)
	t.Address, t.Durable, t.ExpiryPolicy = string(f.Text()), f.Uint(0), string(f.Text())
	f.Skip(1)
	t.Dynamic = f.Bool()
	if f.Skip(1); kind == SourceType {
		t.DistributionMode, t.Filter = string(f.Text()), f.Next()
		t.DefaultOutcome.read(&f)
		t.Outcomes = f.Next()
	}
	t.Capabilities = f.Next()
	return t, f.Err()
}

// Encode makes a value of SourceType or TargetType.
func (t *Terminus) Encode(kind Descriptor) Value {
	b := BeginList(nil, kind)
	b.Optional(String8, t.Address)
	b.Uint(t.Durable)
	b.Optional(Symbol8, t.ExpiryPolicy)
	b.Null()
	b.Flag(t.Dynamic)
	if b.Null(); kind == SourceType {
		b.Optional(Symbol8, t.DistributionMode)
		b.Value(t.Filter)
		b.State(&t.DefaultOutcome)
		b.Value(t.Outcomes)
	}
	b.Value(t.Capabilities)
	return b.Finish()
}
