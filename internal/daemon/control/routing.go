package control

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
)

// Routing answers with the node's work as a router, and the progress of a drain.
const Routing Endpoint[struct{}, RoutingStatus] = "/v1/routing"

// RouterState is where a node stands as a router.
type RouterState string

// The states of a router.
const (
	NotRouter RouterState = "off"
	InService RouterState = "on"
	Draining  RouterState = "draining"
	Drained   RouterState = "drained"
)

// RoutingStatus tells a router that has been drained from a node that is no router.
type RoutingStatus struct {
	State RouterState `json:"state"`
	lnet.RoutingInfo
}

// OutOfService reports whether a command has turned routing off, and none has turned it on again.
func (a *Admin) OutOfService() bool { return a.outOfService.Load() }

// Drain takes a router out of service, as a command would.
func (a *Admin) Drain() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	wasRouting := false
	err := a.node.ChangeSettings(func(c *lnet.Config) error {
		wasRouting, c.Routing = c.Routing, false
		return nil
	})
	if err == nil && wasRouting {
		a.outOfService.Store(true)
	}
	return err
}

// followRoutingLocked notes what a command has done to routing. Removing the whole configuration is no drain.
func (a *Admin) followRoutingLocked(verb config.Verb, before, after bool) {
	if after {
		a.outOfService.Store(false)
	} else if before && verb != config.Clear {
		a.outOfService.Store(true)
	}
}

func (a *Admin) routing() RoutingStatus {
	s := RoutingStatus{State: NotRouter, RoutingInfo: a.node.Routing()}
	switch {
	case s.Routing:
		s.State = InService
	case !s.Drained:
		s.State = Draining
	case s.Forwarding || a.OutOfService():
		s.State = Drained
	}
	return s
}
