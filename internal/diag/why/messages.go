package why

// The kernel's messages, as Lustre 2.12, 2.15 and 2.17 word them.

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/nid"
)

// phrases tell Lustre's messages apart. The first that a message contains counts.
var phrases = []struct {
	sign  sign
	words []string
}{
	{skipped, []string{"previous similar message"}},
	{slowReply, []string{"timed out for slow reply"}},
	{unsent, []string{"timed out for sent delay", "failed due to network error"}},
	{restored, []string{"Connection restored"}},
	{lost, []string{") was lost"}},
	{forgotten, []string{"failed: rc = -107"}},
	{evicted, []string{"was evicted by", "Evicted from"}},
	{serverRestarted, []string{"changed server handle"}},
	{lockEviction, []string{"callback timer expired", "evicted due to a lock", "), evict it"}},
	{silenceEviction, []string{"heard from client"}},
	{adminEviction, []string{"strative request"}},
	{reconnecting, []string{") reconnecting"}},
	{noTarget, []string{"available for connect", "failed: rc = -19"}},
	{bulkFailed, []string{"error on bulk", "timeout on bulk", "bulk transfer failed", "failed bulk transfer", "truncated bulk", "Bulk IO"}},
	{badChecksum, []string{"BAD WRITE CHECKSUM", "BAD READ CHECKSUM"}},
	{routeDown, []string{"from up to down"}},
	{routeUp, []string{"from down to up"}},
	{noRoute, []string{"no route to", "No route available", "Route table may be", "no available nets"}},
	{asymmetric, []string{"asymmetrical route"}},
	{linkDown, []string{"Fatal device error", "notification of device removal"}},
	{wrongNID, []string{"No matching NI", "bad dst nid", "one of its NIDs"}},
	{mismatch, []string{"queue depth too large", "incompatible queue depth", "max_frags"}},
	{insecurePort, []string{"insecure port"}},
	{noListener, []string{"no listener at", "was refused"}},
	{rejected, []string{"rejected: consumer", "rejected: o2iblnd"}},
	{routine, []string{"Timed out tx: "}}, // the next line names the peer
	{undelivered, []string{
		"Timed out RDMA", "Timed out tx for", "Timed out for RDMA", "Timeout sending", "Timeout receiving", "Timeout error", "may be down", "may be hung", "may have rebooted",
		"ADDR ERROR", "ROUTE ERROR", "UNREACHABLE", "REJECTED", " rejected: ", "is unreachable", "Can't resolve", "Closing conn", "Rx from", "on read from", "stale ZC_REQs",
		"recovery failed with", "NIs in recovery", "Failed to discover router",
	}},
	{stuckService, []string{"was inactive for", "too slowly", "Slow req_in"}},
	{lateReply, []string{"longer than estimated", "not sending early reply"}},
	{restarted, []string{"Will be in recovery", "recovery is timed out"}},
	{crashed, []string{"LBUG", "ASSERTION("}},
	{noDriver, []string{"Can't load LND"}},
	{portInUse, []string{"already in use"}},
	{noInterface, []string{"starting up LNI"}},
	{startFailed, []string{"network initialisation failed"}},
	{mountFailed, []string{"Unable to mount", "onfiguration from log"}},
	{ownNID, []string{"Added LNI"}},
	{routine, []string{
		"Mounted ", "enable acl", "Unmounted ", "Build Version", "Removed LNI", "Accept secure", "Accept all", "HW NUMA", "Using FastReg", "Using FMR", "Recovery over", "Imperative Recovery",
		"failed: rc = -", "bulk_callback()", "request_out_callback()", "See full list", "Lustre Client File System", "new disk, initializing", "super-sequence allocation", "Allocated super-sequence",
		"No data found on store", "update sequence", "mounting server target", "Reconnect on bulk", "failed processing log", "Error sending ", "not fatal", "Eviction on bulk",
	}},
}

// otherPhrases are in messages of the rest of the kernel.
var otherPhrases = []string{"ink is ", "ink down", "ink up", "ink Down", "ink Up", "symbol", "lockup", "Out of memory"}

var (
	linkMessage    = regexp.MustCompile(`(?i)(?:^| )([a-z][\w.-]*)(?: \(\w+\))?:? (?:NIC )?link (?:is )?(down|up)\b`)
	symbolsMessage = regexp.MustCompile(`^(?:libcfs|lnet|ko2iblnd|ksocklnd|obdclass|ptlrpc|lustre): (?:disagrees about|Unknown symbol)`)
	lockupMessage  = regexp.MustCompile(`(?i)(?:soft|hard) lockup|^Out of memory`)

	// preamble is the tag, a message's number, and the place in Lustre's source.
	preamble = regexp.MustCompile(`^\w+: (?:[0-9a-f]{3}-[0-9a-f]: |\d{2}-\d: )?(?:\d+:\d+:\([^ ]*\) )?(?:@@@ |### )?`)
	request  = regexp.MustCompile(` (?:x(\d+)/\S* )?o(\d+)->`)
)

// parseMessage returns false for a message that is neither Lustre's nor of use. Only Lustre's clues can be unknown.
func parseMessage(message string) (c clue, ok bool) {
	if !hasTag(message) {
		return parseOther(message)
	}
	c.sign = signOf(message)
	if c.sign < ownNID {
		return c, true
	}
	c.text, c.target = message, targetIn(message)
	cut(&c.text, preamble)
	c.place(nidsIn(c.text))
	c.shorten()
	return c, true
}

func signOf(message string) sign {
	for _, p := range phrases {
		if slices.ContainsFunc(p.words, func(words string) bool { return strings.Contains(message, words) }) {
			return p.sign
		}
	}
	return unknown
}

func parseOther(message string) (c clue, ok bool) {
	c.text = message
	switch link := linkMessage.FindStringSubmatch(message); {
	case link != nil && strings.EqualFold(link[2], "down"):
		c.sign, c.device = linkDown, link[1]
	case link != nil:
		c.sign, c.device = linkUp, link[1]
	case symbolsMessage.MatchString(message):
		c.sign = badSymbols
	case lockupMessage.MatchString(message):
		c.sign = lockedUp
	}
	return c, c.sign != unknown
}

// place gives a message's NIDs their roles. The peer is the last, unless the message says otherwise.
func (c *clue) place(nids []nid.NID) {
	if len(nids) == 0 {
		return
	}
	switch first, last := nids[0], nids[len(nids)-1]; {
	case c.sign == ownNID, c.sign == linkDown, strings.Contains(c.text, "local NI"), strings.Contains(c.text, "No matching NI"):
		c.local = last
	case c.sign.topic() != ofPeer:
	case strings.Contains(c.text, "no route to"), strings.Contains(c.text, "Can't accept"), strings.Contains(c.text, "NIs in recovery"), c.sign == badChecksum:
		c.peer = first
	default:
		c.peer = last
	}
	if _, rest, isRoute := strings.Cut(c.text, "route to "); isRoute && (c.sign == routeDown || c.sign == routeUp) {
		name, _, _ := strings.Cut(rest, " ")
		c.net, _ = nid.ParseNet(name)
	}
}

// shorten drops the dump of a request, a lock or an export, and tells a transfer of data from other requests.
func (c *clue) shorten() {
	const read, write, readFolder, longest = "3", "4", "37", 240
	call := request.FindStringSubmatch(c.text)
	for _, dump := range []string{": [sent ", " req@", " ns: ", " exp ", "; in progress operations"} {
		c.text, _, _ = strings.Cut(c.text, dump)
	}
	c.text = strings.ToValidUTF8(strings.TrimSpace(c.text[:min(len(c.text), longest)]), "?")
	if call == nil {
		return
	}
	xid, operation := call[1], call[2]
	isBulk := slices.Contains([]string{read, write, readFolder}, operation)
	if isBulk && (c.sign == slowReply || c.sign == unsent || c.sign == bulkFailed) {
		c.xid, _ = strconv.ParseUint(xid, 10, 64) // without it the request is not followed
	}
	if c.sign != slowReply && c.sign != unsent && c.sign != lateReply {
		return
	}
	c.text += ": o" + operation
	if c.target != "" {
		c.text += " to " + c.target
	}
	if isBulk && c.sign == unsent {
		c.sign = bulkFailed
	} else if isBulk {
		c.sign = slowBulk
	}
}

const (
	digits  = "0123456789"
	hex     = digits + "abcdef"
	letters = "abcdefghijklmnopqrstuvwxyz"
)

// nidsIn finds the NIDs around each @, which also stands between other things. It leaves out 0@lo.
func nidsIn(text string) (nids []nid.NID) {
	parts := strings.SplitN(text, "@", 16)
	for i := 1; i < len(parts); i++ {
		before, after := parts[i-1], parts[i]
		net := after[:len(after)-len(strings.TrimLeft(after, letters+digits))]
		ipv4 := before[len(strings.TrimRight(before, digits+".")):]
		ipv6 := before[len(strings.TrimRight(before, hex+":")):]
		address := ipv4
		if strings.Count(ipv6, ":") > 1 {
			address = ipv6
		}
		if address == "" || net == "" || net == "lo" || !strings.Contains(letters, net[:1]) {
			continue
		}
		if id, err := nid.Parse(address + "@" + net); err == nil {
			nids = append(nids, id)
		}
	}
	return nids
}

// targetIn returns the first name such as scratch-OST000a, or MGS.
func targetIn(text string) string {
	const suffix = len("-OST0000")
	at := strings.Index(text, "-OST")
	if mdt := strings.Index(text, "-MDT"); at < 0 || (mdt >= 0 && mdt < at) {
		at = mdt
	}
	if at < 0 || len(text) < at+suffix || strings.Trim(text[at+4:at+suffix], hex) != "" {
		if strings.Contains(text, "MGC") || strings.Contains(text, "MGS") {
			return "MGS"
		}
		return ""
	}
	name := text[len(strings.TrimRight(text[:at], letters+strings.ToUpper(letters)+digits+"_-")) : at+suffix]
	if strings.Contains(text, "ns: "+name) { // a lock's namespace has a prefix
		return strings.TrimPrefix(strings.TrimPrefix(name, "filter-"), "mdt-")
	}
	return name
}
