package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/naming/hostlist"
	"github.com/lnetd/lnetd/nid"
)

const (
	// provenPairs is how many bad pairs prove a suspect that no recheck has confirmed, as in a run that was cut short.
	provenPairs = 6
	// mostSpelledOut is the longest list of NIDs that is not folded into ranges.
	mostSpelledOut = 8
)

// Finding is a node, a port, two groups of nodes or a link that stands out in a matrix.
type Finding struct {
	// Text names it, and says why.
	Text string
	// Node is set if it is about one node or port.
	Node nid.NID
	// IsProven is false if it has not been measured again, or the evidence points at no node.
	IsProven bool
}

// Findings lists nodes and groups first, and then links, the slowest first.
func (m *Matrix) Findings() (findings []Finding) {
	q := m.inquire()
	findings = q.lateNodes()
	if q.usualLoss > mostUsualLoss && !m.MixedSpeeds {
		findings = append(findings, Finding{Text: fmt.Sprintf("nearly all pairs lose %.1f%% of their packets or more, so a lossy node would not stand out", 100*q.usualLoss)})
	}
	for _, s := range q.suspects {
		f := Finding{Text: q.describe(s), IsProven: s.isConfirmed() || len(s.bad) >= provenPairs}
		if s.part == oneNode || (s.part == lostNodes && len(s.from) == 1) {
			f.Node = slices.Concat(s.from, s.to)[0]
		}
		if !f.IsProven && q.isTooFaintToKeep(s) {
			continue
		}
		if !f.IsProven {
			f.Text += "; this was not confirmed"
		}
		findings = append(findings, f)
	}
	return findings
}

// isTooFaintToKeep drops a faint suspect from the results of earlier releases, which have no Planned.
// Those measured nothing twice, so it could never be cleared, and they called a pair slow only below half the typical rate.
func (q *inquest) isTooFaintToKeep(s *suspect) bool {
	const fewPairs = 3
	isEvidence := func(e *edge) bool { return e.result.Planned > 0 || e.result.OpsPerS < q.typical/2 }
	return q.SlowShare == 0 && len(s.bad) <= fewPairs && !slices.ContainsFunc(s.bad, isEvidence)
}

// Suspects returns the texts of [Matrix.Findings].
func (m *Matrix) Suspects() (suspects []string) {
	for _, f := range m.Findings() {
		suspects = append(suspects, f.Text)
	}
	return suspects
}

// Ports returns what is known of each node's port.
func (m *Matrix) Ports() map[nid.NID]Port {
	ports := map[nid.NID]Port{}
	for p, results := range m.pairs {
		for n, port := range map[nid.NID]*Port{p.from: results[0].FromPort, p.to: results[0].ToPort} {
			if port != nil {
				ports[n] = *port
			}
		}
	}
	return ports
}

// lateNodes judges the pings of a matrix whose nodes do not all count their losses. Those all cross the
// console's link too, so a node is blamed only if its pings are late far more often than the others' are.
func (q *inquest) lateNodes() (findings []Finding) {
	const farMore = 5
	ports, all := q.Ports(), Port{}
	for _, port := range ports {
		all.Pings, all.Late = all.Pings+port.Pings, all.Late+port.Late
	}
	var unclear []nid.NID
	for _, n := range q.Nodes {
		own := ports[n]
		pings, late := all.Pings-own.Pings, all.Late-own.Late
		switch {
		case own.Late < 2*suspectLate:
		case pings > 0 && own.Late*pings > farMore*late*own.Pings:
			text := fmt.Sprintf("the node %v loses packets or is overloaded: %d of %d pings came late, and of its peers' %d of %d", n, own.Late, own.Pings, late, pings)
			findings = append(findings, Finding{text, n, true})
		default:
			unclear = append(unclear, n)
		}
	}
	if unclear != nil {
		findings = append(findings, Finding{Text: fmt.Sprintf("the console's pings to %s were often late: packets are lost there, or on the console's own link", list(unclear))})
	}
	return findings
}

func spaced(nids []nid.NID) string { return strings.Trim(fmt.Sprint(nids), "[]") }

func list(nids []nid.NID) string {
	names := strings.Fields(spaced(nids))
	if len(names) > mostSpelledOut {
		names = hostlist.Fold(names)
	}
	return strings.Join(names, ", ")
}

func (q *inquest) describe(s *suspect) string {
	what, evidence := q.symptoms(s)
	switch {
	case s.part == lostNodes && len(s.from) == 1:
		return fmt.Sprintf("the node %v was lost, and %d of its pairs with it", s.from[0], len(s.bad))
	case s.part == lostNodes:
		return fmt.Sprintf("the nodes %s were lost, and %d pairs with them: the cause may be something that they share, or the console's own link", list(s.from), len(s.bad))
	case s.part == everything:
		return fmt.Sprintf("all %d pairs failed, so no node stands out: look at what they share, such as a switch or a firewall's rules", len(s.bad))
	case s.part == oneNode:
		return q.describeNode(s, what, evidence)
	case s.part == twoGroups:
		way := "between the group %s and the group %s"
		if !s.isTwoWay {
			way = "from the clients %s to the servers %s"
		}
		text := fmt.Sprintf("traffic "+way+" %s, and within each group it is sound%s; look at the uplink between them", list(s.from), list(s.to), what, evidence)
		if !s.hasFailures() {
			text += ", or if many pairs are meant to share it, measure fewer at once with --parallel"
		}
		return text
	}
	return fmt.Sprintf("the link from client %v to server %v %s%s", s.from[0], s.to[0], what, evidence)
}

// symptoms returns a predicate for what a suspect's pairs have in common, and their median figures after a colon.
func (q *inquest) symptoms(s *suspect) (what, evidence string) {
	var rates, losses []float64
	for _, e := range where(s.bad, hasFigures) {
		if q.slowness(e.result) > sound {
			rates = append(rates, e.result.OpsPerS/q.typical)
		}
		if q.lossiness(e.result) > sound {
			losses = append(losses, e.result.LossShare())
		}
	}
	var predicates, figures []string
	if len(rates) > 0 && 2*len(rates) >= len(losses) {
		predicates, figures = append(predicates, "is slow"), append(figures, fmt.Sprintf("%.0f%% of the typical rate", 100*quantile(rates, 0.5)))
	}
	if len(losses) > 0 && 2*len(losses) >= len(rates) {
		predicates, figures = append(predicates, "loses packets"), append(figures, fmt.Sprintf("a loss of %.1f%%", 100*quantile(losses, 0.5)))
	}
	if s.hasFailures() {
		predicates = append(predicates, "fails")
	}
	if len(figures) > 0 {
		evidence = ": " + strings.Join(figures, ", and ")
	}
	return strings.Join(predicates, " and "), evidence
}

// describeNode blames a port only if the node has others, and the data was held to this one.
func (q *inquest) describeNode(s *suspect, what, evidence string) string {
	n, noun, role, peers := slices.Concat(s.from, s.to)[0], "node", "with", "every peer"
	ports := s.bad[0].result
	own, partners := cmp.Or(ports.FromPort, &Port{}), cmp.Or(ports.ToPort, &Port{})
	if ports.To == n {
		own, partners = partners, own
	}
	if own.NIDs > 1 && !slices.ContainsFunc(s.bad, func(e *edge) bool { return e.result.Rails != "" }) {
		noun = "port"
	}
	if s.to == nil {
		role = "as a client of"
	} else if s.from == nil {
		role = "as a server to"
	}
	if len(s.good) > 0 {
		peers = "most peers"
	}
	text := fmt.Sprintf("the %s %v %s %s %s%s", noun, n, what, role, peers, evidence)
	switch {
	case 2*len(where(s.bad, func(e *edge) bool { return e.result.CPULimit == n })) > len(s.bad):
		text += "; lnetd's CPU there was the limit, and not the link"
	case s.hasFailures() && q.Case.Op != Ping && own.MTU > 0 && partners.MTU > 0 && own.MTU != partners.MTU:
		text += fmt.Sprintf("; its MTU is %d, and that of %v is %d", own.MTU, s.bad[0].other(n), partners.MTU)
	case s.hasFailures():
		text += "; run 'lnetd check --bulk' against it on one of them"
	}
	return text
}
