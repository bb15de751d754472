package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// The kernel's figures have names of their own, so that no sum mixes them with the daemon's.
var (
	kernelUp                = gauge("lnetd_kernel_up", "Whether the kernel's LNet could be read.")
	kernelMessages          = counter("lnetd_kernel_messages_total", "Messages of the kernel's LNet.", "direction")
	kernelBytes             = counter("lnetd_kernel_bytes_total", "Payload bytes of the kernel's LNet.", "direction")
	kernelErrors            = counter("lnetd_kernel_errors_total", "Errors of the kernel's LNet.")
	kernelActive            = gauge("lnetd_kernel_active_messages", "Messages in progress in the kernel.")
	kernelInterfaceUp       = gauge("lnetd_kernel_interface_up", "Whether an interface of the kernel is up.", "nid")
	kernelInterfaceHealth   = gauge("lnetd_kernel_interface_health", "The health of an interface of the kernel, from 0 to 1000.", "nid")
	kernelInterfaceMessages = counter("lnetd_kernel_interface_messages_total", "Messages of an interface of the kernel.", "nid", "direction")
	kernelInterfaceCredits  = newLevelFamilies("lnetd_kernel_interface_credits", "send credits of an interface of the kernel", "nid")
	kernelRouteUp           = gauge("lnetd_kernel_route_up", "Whether a route of the kernel is up.", "net", "gateway")
	kernelBuffers           = newLevelFamilies("lnetd_kernel_router_buffers", "router buffers of the kernel", "pool")
	kernelPeerNIDs          = gauge("lnetd_kernel_peers_nids", "Peer NIDs that the kernel knows.")
	kernelPeersDegraded     = gauge("lnetd_kernel_peers_degraded_nids", "The kernel's peer NIDs that are down, or below full health.")
	kernelPeersWaiting      = gauge("lnetd_kernel_peers_waiting_messages", "The kernel's messages that wait for a peer's credit.")
	kernelInterfacePackets  = counter("lnetd_kernel_interface_packets_total", "Packets of an interface's RDMA adapter, or of its open sockets.", "nid")
	kernelInterfaceLost     = counter("lnetd_kernel_interface_lost_packets_total", "Gaps that an interface's RDMA adapter has seen, or what its open sockets have sent again.", "nid")
	kernelSetting           = gauge("lnetd_kernel_setting", "A numeric option of one of LNet's modules.", "name")
	kernelEvictions         = counter("lnetd_kernel_evictions_total", "Clients that a target of this server has evicted.", "target")
	kernelTargetUp          = gauge("lnetd_kernel_target_up", "Whether this client's connection to a target works.", "target")
	kernelTargetTimeouts    = counter("lnetd_kernel_target_timeouts_total", "This client's requests to a target that timed out.", "target")
	kernelTargetBytes       = counter("lnetd_kernel_target_bytes_total", "What this client has read from a target, and written to it.", "target", "op")
	kernelTargetEvicted     = gauge("lnetd_kernel_target_evicted_timestamp_seconds", "When a target last evicted this client.", "target")
	kernelPeerHealth        = gauge("lnetd_kernel_peer_health", "The health of a peer NID of the kernel, from 0 to 1000.", "peer")
	kernelPeerMessages      = counter("lnetd_kernel_peer_messages_total", "Messages of a peer NID of the kernel.", "peer", "direction")
	kernelPeerFailures      = counter("lnetd_kernel_peer_failures_total", "The kernel's failed messages to a peer NID.", "peer")
	kernelProbesUp          = gauge("lnetd_kernel_probes_up", "Whether the probes on the kernel's LNet are attached, and agree with its totals.")
	kernelPeerBytes         = counter("lnetd_kernel_peer_bytes_total", "Payload bytes of a peer NID of the kernel, from probes.", "peer", "direction")
	kernelPeerSends         = counter("lnetd_kernel_peer_timed_sends_total", "The kernel's sends to a peer NID that probes have timed.", "peer")
	kernelPeerSendSeconds   = counter("lnetd_kernel_peer_send_seconds_total", "The time of those sends.", "peer")
	kernelPeerErrors        = counter("lnetd_kernel_peer_errors_total", "The kernel's sends and receives with a peer NID that ended in an error, from probes.", "peer")
	kernelClientBytes       = counter("lnetd_kernel_client_bytes_total", "What a client has read from this server, and written to it.", "peer", "op")
	kernelJobBytes          = counter("lnetd_kernel_job_bytes_total", "What a job has read from this server, and written to it.", "jobid", "op")
)

func kernelCollector(ctx context.Context, perPeer bool, log *zap.Logger) prometheus.Collector {
	host := kernel.FromContext(ctx)
	sampler := newKernelSampler(ctx, perPeer, log)
	return prometheus.WrapCollectorWith(prometheus.Labels{"stack": "kernel"}, collector(func(out samples) {
		s, err := sampler.take()
		emit(out, kernelUp, bit.Of(err == nil))
		if err != nil {
			return
		}
		collectKernelNode(out, &s)
		collectKernelInterfaces(out, s.Interfaces)
		collectKernelPeers(out, s.Peers)
		collectKernelTargets(out, s.Targets)
		emitEach(out, kernelEvictions, host.Evictions(), nil)
		emitEach(out, kernelSetting, host.Settings(), nil)
		if perPeer {
			collectEachKernelPeer(out, &s)
		}
	}))
}

func collectKernelNode(out samples, s *activity.Sample) {
	for direction, flow := range map[string]activity.Flow{"sent": s.Sent, "received": s.Received, "dropped": s.Dropped, "routed": s.Routed} {
		emit(out, kernelMessages, flow.Messages, direction)
		emit(out, kernelBytes, flow.Bytes, direction)
	}
	emit(out, lustreSendBytes, s.Sent.Bytes)
	emit(out, lustreReceiveBytes, s.Received.Bytes)
	emit(out, lustreDropBytes, s.Dropped.Bytes)
	emit(out, kernelErrors, s.Errors)
	emit(out, kernelActive, s.Active)
	for _, r := range s.Routes {
		emit(out, kernelRouteUp, bit.Of(r.Up), r.Net.String(), r.Gateway.String())
	}
	for i, pool := range s.Pools[:min(len(s.Pools), len(activity.PoolNames))] {
		kernelBuffers.emit(out, pool, activity.PoolNames[i])
	}
}

func collectKernelInterfaces(out samples, interfaces []activity.InterfaceSample) {
	for _, i := range interfaces {
		id := i.NID.String()
		emit(out, kernelInterfaceUp, bit.Of(i.Up), id)
		kernelInterfaceCredits.emit(out, i.Credits, id)
		emit(out, kernelInterfacePackets, i.Packets, id)
		emit(out, kernelInterfaceLost, i.Lost, id)
		if i.Health != activity.Unknown {
			emit(out, kernelInterfaceHealth, i.Health, id)
			emit(out, lustreHealth, i.Health, id)
		}
		if t := i.Traffic; t != nil {
			emit(out, kernelInterfaceMessages, t.Sent.Messages, id, "sent")
			emit(out, kernelInterfaceMessages, t.Received.Messages, id, "received")
			emit(out, kernelInterfaceMessages, t.Dropped.Messages, id, "dropped")
			emit(out, lustreSendCount, t.Sent.Messages, id)
			emit(out, lustreReceiveCount, t.Received.Messages, id)
			emit(out, lustreDropCount, t.Dropped.Messages, id)
		}
	}
}

func collectKernelPeers(out samples, peers []activity.Peer) {
	degraded, waiting := int64(0), 0
	for _, p := range peers {
		degraded += bit.Of(p.Down || (p.Health != activity.Unknown && p.Health < lnet.MaxHealth))
		waiting += p.Credits.Waiting()
	}
	emit(out, kernelPeerNIDs, len(peers))
	emit(out, kernelPeersDegraded, degraded)
	emit(out, kernelPeersWaiting, waiting)
}

func emitBytes(out samples, f family, use kernel.Use, name string) {
	emit(out, f, use.Read, name, "read")
	emit(out, f, use.Written, name, "write")
}

func collectKernelTargets(out samples, targets []kernel.Target) {
	for _, t := range targets {
		emit(out, kernelTargetUp, bit.Of(t.Works), t.Name)
		emit(out, kernelTargetTimeouts, t.Timeouts, t.Name)
		emitBytes(out, kernelTargetBytes, t.Use, t.Name)
		var evicted float64
		for _, change := range t.History {
			if change.State == "EVICTED" {
				evicted = max(evicted, float64(change.Time.Unix()))
			}
		}
		if evicted > 0 {
			emit(out, kernelTargetEvicted, evicted, t.Name)
		}
	}
}

func collectEachKernelPeer(out samples, s *activity.Sample) {
	emit(out, kernelProbesUp, bit.Of(s.Unprobed == ""))
	for _, p := range s.Peers {
		id := p.NID.String()
		if p.Health != activity.Unknown {
			emit(out, kernelPeerHealth, p.Health, id)
			emit(out, kernelPeerFailures, p.Failures, id)
		}
		if p.Probed != nil {
			emit(out, kernelPeerBytes, p.Traffic.Sent.Bytes, id, "sent")
			emit(out, kernelPeerBytes, p.Traffic.Received.Bytes, id, "received")
			emit(out, kernelPeerSends, p.Probed.Sends, id)
			emit(out, kernelPeerSendSeconds, p.Probed.SendSeconds, id)
			emit(out, kernelPeerErrors, p.Probed.Failures, id)
		}
		if p.Traffic != nil {
			emit(out, kernelPeerMessages, p.Traffic.Sent.Messages, id, "sent")
			emit(out, kernelPeerMessages, p.Traffic.Received.Messages, id, "received")
		}
	}
	for _, client := range s.Clients {
		emitBytes(out, kernelClientBytes, client.Use, client.Name)
	}
	for _, job := range s.Jobs {
		emitBytes(out, kernelJobBytes, job.Use, job.Name)
	}
}
