package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

var errNoAnswer = errors.New("no answer in time")

func isAnyOf(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// fail records what was seen. An error without a stage belongs to the stage in progress.
func (r *Result) fail(err error) {
	if failure, ok := errors.AsType[*lnd.ConnError](err); ok {
		if failure.Stage != lnd.StageEstablished {
			r.Stage = cmp.Or(Stage(failure.Stage), r.Stage)
		}
		r.Fault, r.Advice, err = failure.Fault, failure.Advice, failure.Err
	}
	noWay, hasNoWay := errors.AsType[*localnode.NoWayError](err)
	pinning, isPinning := errors.AsType[*rdma.LockedMemoryError](err)
	switch {
	case hasNoWay:
		r.Cause = fmt.Sprintf("this client has no net or route for %v", noWay.To.Net())
	case isPinning:
		r.Stage, r.Fault, r.Advice = StageLocal, lnd.FaultLockedMemory, "raise it with 'ulimit -l unlimited', or LimitMEMLOCK=infinity in the systemd unit"
		err = fmt.Errorf("at least %d bytes must be pinned, and the limit is %d", pinning.Needed, pinning.Limit)
	case errors.Is(err, rdma.ErrUnavailable), errors.Is(err, host.ErrMissing):
		r.Stage, r.Fault = StageLocal, lnd.FaultNoInterface
	case r.Fault == "" && isAnyOf(err, context.DeadlineExceeded, context.Canceled, lnet.ErrTimeout, lnet.ErrPathLost):
		err = errNoAnswer
		r.Fault = map[Stage]lnd.Fault{StageResolve: FaultUnresolved, StageConnect: lnd.FaultNoAnswer, StagePing: lnd.FaultSilent}[r.Stage]
		r.Advice = "check that the peer is up and not hung, or raise --timeout"
	}
	r.Evidence = err.Error()
}

// isUnanswered reports whether ARP can say more of a failure.
func (r *Result) isUnanswered(hop nid.NID) bool {
	isUnreachable := (r.Fault == lnd.FaultUnreachable || r.Fault == lnd.FaultNoRoute) && r.Source.IsValid() && hop.Net().Type == nid.TCP
	return isUnreachable || (r.Fault == lnd.FaultNoAnswer && r.Stage == StageConnect)
}

// weighARP tells a host that is off from a port that is filtered. An answer counts only if it came during the check, which has lasted that long.
// "Unreachable" for a neighbour that is still resolved came from ICMP, so that host is up too.
func (r *Result) weighARP(hop nid.NID, neighbour host.Neighbour, hasAnswered bool, lasted time.Duration) {
	const ruleAdvice = "let %s through the firewalls on the way, the peer's too"
	answers := hasAnswered || neighbour.AnsweredWithin(lasted) || (r.Fault == lnd.FaultUnreachable && neighbour.IsResolved())
	switch {
	case neighbour.IsUnanswered() && !hasAnswered:
		r.Stage, r.Fault, r.Evidence = StageAddress, lnd.FaultUnreachable, r.Evidence+", and no host answers ARP for the address"
		r.Advice = fmt.Sprintf("check that the host is up and on this network: 'ping %v'", hop.Addr())
	case answers && hop.Net().Type == nid.TCP:
		r.Stage, r.Fault, r.Evidence = StageConnect, lnd.FaultFiltered, r.Evidence+", though the host answers ARP"
		r.Advice = fmt.Sprintf(ruleAdvice, "LNet's TCP port")
	case answers:
		r.Fault, r.Evidence = lnd.FaultFiltered, r.Evidence+", though the host answers ARP"
		r.Advice = fmt.Sprintf(ruleAdvice, "RDMA (RoCE: UDP 4791)") + ", and check 'rdma link' there"
	case r.Fault == lnd.FaultUnreachable:
		r.Cause, r.Candidates = "an ICMP error came back", []string{"the host is down, says a router", "a firewall rejects the port"}
		r.Advice = fmt.Sprintf("if 'ping %v' works, ", hop.Addr()) + fmt.Sprintf(ruleAdvice, "LNet's TCP port")
	}
}

// explainLostBeyond says what is known while no other test shows a difference.
func (r *Result) explainLostBeyond(to nid.NID) {
	r.Fault, r.Cause = lnd.FaultNoAnswer, "the gateway answers, and the peer does not answer through it"
	r.Candidates = []string{"the peer is down, or its LNet is", "the gateway cannot reach the peer", "the peer has that address on another net, or no route back"}
	r.Advice = fmt.Sprintf("run 'lnetd check %v' on the gateway", to)
}

// diagnose gives the cause of a failure at a NID.
func (r *Result) diagnose(to nid.NID) {
	cause, candidates := causeOf(r.Fault, to)
	switch {
	case r.Stage == StageLocal && r.Fault == lnd.FaultUnprivileged:
		cause, candidates = "this process may not take a source port below 1024", nil
	case r.Stage == StageLocal && r.Fault == lnd.FaultFiltered:
		cause, candidates = "the port is filtered on this host", nil
	case r.Stage == StageBulk && r.Fault == FaultNotTested:
		cause = "bulk was not tested"
	case r.Stage == StageService && r.Fault == lnd.FaultSilent:
		cause, candidates = "the service takes requests, and does not answer", nil
	}
	r.Cause = cmp.Or(r.Cause, cause, r.Evidence)
	if len(r.Candidates) == 0 {
		r.Candidates = candidates
	}
	r.Advice = cmp.Or(r.Advice, "see 'lnetd doctor' and 'lnetd trace', here and on the peer")
}

// causeOf gives candidates where the protocol does not tell the causes apart.
func causeOf(fault lnd.Fault, to nid.NID) (cause string, candidates []string) {
	net := to.Net()
	onTCP, otherNet := net.Type == nid.TCP, fmt.Sprintf("the peer has that address on another net than %v", net)
	const notAllowed = "the peer does not allow this host's NID"
	switch fault {
	case FaultUnresolved:
		return "the name could not be resolved", nil
	case lnd.FaultNoInterface:
		return fmt.Sprintf("this host has no working interface or device for %v", net), nil
	case lnd.FaultLockedMemory:
		return "too little locked memory on this host; the peer has refused nothing", nil
	case lnd.FaultUnreachable:
		return "the address is unreachable", nil
	case lnd.FaultNoRoute:
		return "there is no route to the address", nil
	case lnd.FaultNoAnswer:
		return "nothing answers, and nothing shows why", []string{"the host is down", "a firewall drops the request", "the answer has no route back"}
	case lnd.FaultFiltered:
		if onTCP {
			candidates = []string{"a firewall blocks the port", "the peer drops the request or misroutes its answer (see 'lnetd doctor' there)"}
		} else {
			candidates = []string{"a firewall or switch drops RDMA packets", "the peer has no RDMA device on that address", "the two ends use different RoCE versions"}
		}
		return "the port is filtered, most likely", candidates
	case lnd.FaultNoListener:
		candidates = []string{"LNet is not running there, or not on that address", "it listens on another port"}
		if onTCP {
			candidates = append(candidates, "a firewall rejects the port")
		}
		return "the port is closed: no listener", candidates
	case lnd.FaultSilent:
		return "a listener is there, but stays silent", []string{"the peer's LNet is stopped, hung or overloaded", "another program has the port"}
	case lnd.FaultNotLNet:
		if onTCP {
			candidates = []string{"another program has the port", "a NAT or proxy on the way changes the connection"}
		}
		return "the listener is not LNet, most likely", candidates
	case lnd.FaultUnprivileged:
		candidates = []string{"the peer requires a source port below 1024", "another program has the port"}
		if !onTCP {
			candidates = []string{candidates[0], otherNet, notAllowed}
			return "refused without a reason: an unprivileged source port, or a wrong net number", candidates
		}
		return "an unprivileged source port, most likely", candidates
	case lnd.FaultWrongNID:
		return "a wrong net number, most likely; LNet gives no reason", []string{otherNet, "the peer's LNet does not have that address", notAllowed}
	case FaultBulk:
		return "an MTU mismatch, most likely", []string{"one end, or a switch on the way, has a smaller MTU", "the path loses packets under load", "the peer is too slow for the timeout"}
	case FaultNoWayBack:
		return "the peer has no route back to this host's net, most likely", []string{"it has no such route, or the route is down", "its route leads through a router that fails", "its service is hung"}
	case FaultNoDialBack:
		return "the peer cannot dial this host back, so a client is evicted if the peer calls it after a connection has broken", nil
	case FaultDuplicate:
		return "the address is used twice", []string{"two hosts have it", "one host answers on two ports of this subnet (see 'lnetd doctor' there)"}
	case FaultNotTested, FaultLocalPort, FaultSharedNID, FaultStalePeer, FaultNoService, FaultNoModules, FaultDisconnected, lnd.FaultRejected, FaultGateway, FaultNoMGS, FaultNoFileSystem, FaultNoTarget: // the evidence is the cause
	}
	return "", nil
}
