package wire

// State is a delivery's state. The zero value is none.
type State struct {
	Outcome Descriptor // Accepted, Rejected, Released, Modified or Declared; otherwise Unknown
	// Transaction is the id of the transaction that the outcome is part of, or of the one that was Declared.
	Transaction           []byte
	Error                 *Error // why it was Rejected
	Failed, Undeliverable bool   // how it was Modified
}

// IsZero reports whether there is no state.
func (s *State) IsZero() bool { return s.Outcome == Unknown && s.Transaction == nil }

func (s *State) read(f *Fields) {
	*s = State{}
	v := f.Next()
	if v.IsNull() {
		return
	}
	inner := NewFields(v.Describe())
	if inner.of == transactionalState {
		s.Transaction = inner.Required().Binary()
		v = inner.Next()
		if f.Fail(inner.Err()); v.IsNull() {
			return
		}
		inner = NewFields(v.Describe())
	}
	switch s.Outcome = inner.of; s.Outcome {
	case Accepted, Released:
	case Rejected:
		s.Error = inner.Error()
	case Modified:
		s.Failed, s.Undeliverable = inner.Bool(), inner.Bool()
	case Declared:
		s.Transaction = inner.Binary()
	case Received:
		s.Outcome = Unknown
	default:
		inner.Fail(Errorf(DecodeError, "%#x is not the type of a delivery's state", s.Outcome))
	}
	f.Fail(inner.Err())
}

// State adds a delivery's state.
func (b *Builder) State(s *State) {
	switch {
	case s.IsZero():
		b.Null()
	case s.Transaction != nil && s.Outcome != Declared:
		inner := BeginList(b.Bytes, transactionalState)
		inner.Binary(s.Transaction)
		inner.outcome(s)
		b.Add(inner.End())
	default:
		b.outcome(s)
	}
}

func (b *Builder) outcome(s *State) {
	if s.Outcome == Unknown {
		b.Null()
		return
	}
	inner := BeginList(b.Bytes, s.Outcome)
	switch s.Outcome {
	case Rejected:
		inner.Error(s.Error)
	case Modified:
		inner.Flag(s.Failed)
		inner.Flag(s.Undeliverable)
	case Declared:
		inner.Binary(s.Transaction)
	}
	b.Add(inner.End())
}
