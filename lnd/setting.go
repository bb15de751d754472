package lnd

// Setting is a driver's setting for which 0 is a value like any other. The zero Setting is unset.
type Setting struct {
	Value uint8
	IsSet bool
}

// Or returns the value if it is set, and otherwise fallback.
func (s Setting) Or(fallback uint8) uint8 {
	if s.IsSet {
		return s.Value
	}
	return fallback
}
