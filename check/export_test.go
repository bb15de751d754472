package check

import "context"

// UseNoNameServer keeps the tests from looking addresses up.
func UseNoNameServer() {
	lookUpAddr = func(context.Context, string) ([]string, error) { return nil, nil }
}
