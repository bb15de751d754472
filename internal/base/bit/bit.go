// Package bit turns a condition into a number, for scores, metrics and stock's flags.
package bit

// Of returns 1 if the condition holds, and 0 if not.
func Of(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
