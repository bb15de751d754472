package config

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

const (
	lookupTimeout = 5 * time.Second
	// maxFailedLookups keeps a name server that is down from costing a timeout for each name in a file.
	maxFailedLookups = 3
)

// Lookup finds the NID of a host name on a net.
type Lookup func(naming.Target) (nid.NID, error)

// NoLookup refuses every name.
func NoLookup(naming.Target) (nid.NID, error) {
	return nid.NID{}, errors.New("names are not looked up here")
}

// SystemLookup returns a [Lookup] for one reading, which asks the host's resolver once for each name.
func SystemLookup() Lookup {
	found, failures := map[naming.Target]nid.NID{}, 0
	return func(t naming.Target) (nid.NID, error) {
		if id, known := found[t]; known {
			return id, nil
		}
		if failures >= maxFailedLookups {
			return nid.NID{}, errors.New("it was not looked up, since other names have failed")
		}
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		id, err := t.Resolve(ctx)
		if err != nil {
			failures++
			return id, err
		}
		found[t] = id
		return id, nil
	}
}

// namedNIDs reads a list that has host names in it. ok is false for any other text.
func (r *reader) namedNIDs(at Position, text string) (all []nid.NID, ok bool) {
	targets, err := naming.Parse(text)
	if err != nil || strings.Count(text, "@") < len(naming.Split(text)) { // a bare word is more often a slip than a host
		return nil, false
	}
	if !r.spend(at, len(targets)) {
		return nil, true
	}
	for _, t := range targets {
		id := t.NID
		if t.Host != "" {
			if id, err = r.lookup(t); err != nil {
				r.errorf(at, "%v is neither a NID nor a host that can be resolved: %w", t, err)
				return nil, true
			}
		}
		all = append(all, id)
	}
	return all, true
}
