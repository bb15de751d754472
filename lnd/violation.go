package lnd

import "errors"

// Violation is a way in which a peer can break the protocol.
type Violation string

// The violations.
const (
	Malformed    Violation = "malformed"    // a message that cannot be read, or does not belong there
	Misaddressed Violation = "misaddressed" // NIDs or incarnations that are not the connection's
	Overdrawn    Violation = "overdrawn"    // more than flow control allows
	BadAnswer    Violation = "bad_answer"   // an unknown cookie, or a length outside the buffer
)

type protocolError struct {
	violation Violation
	cause     error
}

func (e *protocolError) Error() string   { return ErrProtocol.Error() + ": " + e.cause.Error() }
func (e *protocolError) Unwrap() []error { return []error{ErrProtocol, e.cause} }

// Because returns the error with which such a violation ends a connection, or nil if cause is nil. It matches [ErrProtocol].
func (v Violation) Because(cause error) error {
	if cause == nil {
		return nil
	}
	return &protocolError{v, cause}
}

// ViolationOf returns the violation behind an error, or "".
func ViolationOf(err error) Violation {
	if e, ok := errors.AsType[*protocolError](err); ok {
		return e.violation
	}
	return ""
}
