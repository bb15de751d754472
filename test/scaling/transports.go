package main

import (
	"context"
	"fmt"
	"net/netip"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// bulkSize needs RDMA on o2ib, and a bulk connection on tcp.
const bulkSize = 16 << 10

// driverWorkloads run on the real drivers: tcp over loopback, and o2ib on the simulated fabric.
func driverWorkloads() (workloads []workload) {
	for _, transport := range []nid.Type{nid.TCP, nid.O2IB} {
		add := func(name string, flows func(*site, int) []flow) {
			workloads = append(workloads, workload{name: fmt.Sprint(transport, " ", name), build: func(count, partitions int) rig {
				s := newSite(transport, partitions)
				return rig{flows(s, count), s.close}
			}})
		}
		add("send", (*site).sending)
		add("receive", (*site).receiving)
		add("forward", (*site).forwarding)
		add("conns_per_peer", (*site).striping)
	}
	return workloads
}

// site is nodes in this process that reach each other by one transport.
type site struct {
	transport  nid.Type
	partitions int
	port       uint16
	sim        *rdmasim.Network
	nodes      []*lnet.Node
}

func newSite(transport nid.Type, partitions int) *site {
	port := must(host.FreePort(netip.MustParseAddr("127.0.0.1")))
	return &site{transport: transport, partitions: partitions, port: port, sim: rdmasim.New(1)}
}

func (s *site) close() {
	for _, node := range s.nodes {
		closeNow(node)
	}
}

func (s *site) address(net, host int) nid.NID {
	if s.transport == nid.O2IB {
		return address(net, host)
	}
	return nid.FromAddr(netip.AddrFrom4([4]byte{127, 9, byte(net), byte(host)}), nid.Net{Type: nid.TCP, Num: uint16(net)})
}

func (s *site) config(host int, nets ...int) lnet.Config {
	config := lnet.Config{AcceptPort: s.port, Accept: tcp.AcceptAll}
	for _, net := range nets {
		config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(s.address(net, host)))
	}
	return config
}

func (s *site) start(config lnet.Config) *lnet.Node {
	for _, ni := range config.Interfaces {
		s.sim.AddDevice(ni.Addr)
	}
	node := must(lnet.New(config, lnet.WithPartitions(s.partitions), lnet.WithFabric(s.sim.Open)))
	s.nodes = append(s.nodes, node)
	return node
}

// putting returns a flow of small and bulk PUTs, each with its ACK, to a buffer of its own.
func putting(from, to *lnet.Node, number int, partition lnet.Partition) flow {
	attachSink(to, number, bulkSize)
	target := lnet.Target{NID: to.NIDs()[0], Portal: portal, MatchBits: uint64(number), Partition: partition}
	payload := make([]byte, bulkSize)
	return func() int {
		for _, size := range []int{payloadSize, bulkSize} {
			check(from.Put(context.Background(), target, payload[:size], lnet.PutOptions{Ack: true}))
		}
		return 4
	}
}

func (s *site) sending(count int) (flows []flow) {
	node := s.start(s.config(ownHost, 0))
	for i := range count {
		flows = append(flows, putting(node, s.start(s.config(firstPeer+i, 0)), i, 0))
	}
	return flows
}

func (s *site) receiving(count int) (flows []flow) {
	node := s.start(s.config(ownHost, 0))
	for i := range count {
		flows = append(flows, putting(s.start(s.config(firstPeer+i, 0)), node, i, 0))
	}
	return flows
}

func (s *site) forwarding(count int) (flows []flow) {
	router := s.config(ownHost, 0, 1)
	router.Routing = true
	s.start(router)
	startOn := func(net, host int) *lnet.Node {
		config := s.config(host, net)
		config.Routes = []lnet.Route{{Net: s.address(1-net, ownHost).Net(), Gateway: s.address(net, ownHost)}}
		return s.start(config)
	}
	for i := range count {
		flows = append(flows, putting(startOn(0, firstPeer+i), startOn(1, firstPeer+i), i, 0))
	}
	return flows
}

// striping gives each flow one of the connections between two nodes.
func (s *site) striping(count int) (flows []flow) {
	start := func(host int) *lnet.Node {
		config := s.config(host, 0)
		config.Interfaces[0].ConnsPerPeer = count
		return s.start(config)
	}
	client, server := start(ownHost), start(firstPeer)
	to := server.NIDs()[0]
	must(client.Ping(context.Background(), to, lnet.PingOptions{}))
	partitions := client.PartitionsOf(to)
	for i := range count {
		flows = append(flows, putting(client, server, i, partitions[i%len(partitions)]))
	}
	return flows
}
