// Command scaling shows whether a node's traffic spreads over cores. It prints a report and then one line
// of JSON, and exits with 1 if a target is missed. docs/benchmarking.md has the current figures.
//
// A flow is one goroutine's traffic, with a peer or a connection in a partition of its own. The workloads are:
//
//	send      PUTs of 160 bytes, 8 at a time, and their ACKs
//	receive   such PUTs into an attached buffer, and their ACKs
//	forward   such PUTs from one net to another; one that comes in and goes out is one message
//	selftest  RPCs that write 160 bytes; a message counts at each of the two nodes
//
// In those, each flow has its own peers and buffers. Real routers and services are more like these:
//
//	64 senders  as many flows of send, which share the interface's credits
//	one portal  receive, with one buffer for all clients
//	one server  forward, with all clients writing to one server
//
// All have default credits, and run on a driver that costs next to nothing. Shared locks are also
// counted for tcp over loopback, and for o2ib on the simulated fabric.
//
// The speeds come from an ordinary build. The program then runs itself again with the build tag lockstat,
// under which each lock.Mutex records its use. It does not see a plain sync.Mutex. A shared atomic shows
// only in two_flows and in the curve over the number of flows.
//
// # instructions
//
// A child runs one flow. After a warm-up its other threads are stopped, and this program steps through 16 messages with ptrace.
// That needs amd64. The count includes the stand-in driver's, about 120. -by-function WORKLOAD lists them by function.
// The workloads "100 peers" and "10,000 peers" are send, with each message going to the next peer.
//
// # sharing
//
// After a warm-up, the flows take 25 short turns each. A lock is shared if the first and the last take it in every turn.
// As a control, two flows in one partition must show a shared lock.
//
// # two_flows
//
// Two flows through one node, and two through a node each, take five turns of 25 ms, which gives a median
// ratio. The figure is the median of 15 such trials. Each has new nodes, because a node's speed moves by a
// tenth with where its objects lie in memory.
//
// # longest_hold_us
//
// A node has 50,000 peers on a stub driver, a million attached buffers and 60,000 queued messages. Each query,
// command and mass timeout runs once in each round, and the collector runs only between them. A hold is timed
// in its holder's CPU time, because a thread can be stopped inside any lock. Times under 50 µs count as 0.
//
// A hypervisor's pause still counts as CPU time, but it falls anywhere, whereas slow work takes long at the
// same place in every round. So the figure is the longest time that one place reaches in all rounds. That leaves
// out a rare long hold, and a holder that sleeps: longest_hold_once_us and longest_hold_raw_us show those.
//
// # ns_per_message
//
// One flow runs with GOMAXPROCS=1. The figure is the median of 15 runs of 25 ms.
package main
