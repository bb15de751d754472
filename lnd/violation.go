package lnd

// Violation is a way in which a peer can break the protocol.
type Violation string

// The violations.
const (
	Malformed    Violation = "malformed"    // a message that cannot be read, or does not belong there
	Misaddressed Violation = "misaddressed" // NIDs or incarnations that are not the connection's
	Overdrawn    Violation = "overdrawn"    // more than flow control allows
	BadAnswer    Violation = "bad_answer"   // an unknown cookie, or a length outside the buffer
)

// ProtocolError is the cause of a connection that ended because the peer broke the rules. It matches [ErrProtocol].
type ProtocolError struct {
	Violation Violation
	Err       error
}

// Because returns a [*ProtocolError] for err, or nil if that is nil.
func (v Violation) Because(err error) error {
	if err == nil {
		return nil
	}
	return &ProtocolError{v, err}
}

func (e *ProtocolError) Error() string { return ErrProtocol.Error() + ": " + e.Err.Error() }

// Unwrap returns [ErrProtocol] and the cause.
func (e *ProtocolError) Unwrap() []error { return []error{ErrProtocol, e.Err} }
