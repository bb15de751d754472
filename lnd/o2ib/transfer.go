package o2ib

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// transfer is this side's part in one exchange. Its connection's mutex guards it.
type transfer struct {
	cookie  uint64       // its index in the table, and a generation above that
	message *lnd.Message // nil for a refusal
	result  lnd.Result
	memory  memory
	begun   bool // the peer may know of it

	// holds counts what must still happen: a message to send, work requests to
	// complete, an answer to arrive. At zero the message goes back to its owner.
	holds    int
	place    credits.Place[*transfer]
	next     wire.IBType // the message to send
	awaiting wire.IBType // the answer; PUT_ACK stands for PUT_NAK too

	peerCookie uint64
	status     int32           // for a NAK or DONE
	sink       []wire.Fragment // where to WRITE before the DONE
	sinkKey    uint32

	giveUpAt time.Time // once it has had to wait for memory
	aside    *aside    // made at first use, and kept
}

const cookieIndexBits = 20

// transferTable finds transfers by cookie, and recycles them.
type transferTable struct {
	all  []*transfer
	free []*transfer
}

func indexOf(cookie uint64) int { return int(cookie & (1<<cookieIndexBits - 1)) }

func (tt *transferTable) inUse() int { return len(tt.all) - len(tt.free) }

func (tt *transferTable) get(m *lnd.Message) (t *transfer) {
	if n := len(tt.free); n > 0 {
		t = tt.free[n-1]
		tt.free = tt.free[:n-1]
	} else {
		t = &transfer{cookie: uint64(len(tt.all))}
		tt.all = append(tt.all, t)
	}
	t.cookie += 1 << cookieIndexBits
	t.message = m
	return t
}

func (tt *transferTable) put(t *transfer) {
	cookie, sink, aside := t.cookie, t.sink[:0], t.aside
	*t = transfer{}
	t.cookie, t.sink, t.aside = cookie, sink, aside
	tt.free = append(tt.free, t)
}

// awaiting returns the transfer that cookie names, if it waits for that answer.
func (tt *transferTable) awaiting(cookie uint64, answer wire.IBType) *transfer {
	if i := indexOf(cookie); i < len(tt.all) && tt.all[i].cookie == cookie && tt.all[i].awaiting == answer {
		return tt.all[i]
	}
	return nil
}

func kindOf(t wire.IBType) credits.Kind {
	switch t { //nolint:exhaustive // the rest take no part in flow control
	case wire.Immediate:
		return credits.Immediate
	case wire.PutReq, wire.GetReq:
		return credits.Request
	case wire.PutAck, wire.PutNak, wire.GetDone:
		return credits.Answer
	case wire.PutDone:
		return credits.Finish
	default:
		return credits.Noop
	}
}

func (c *connection) enqueueLocked(t *transfer, next wire.IBType) {
	t.next = next
	t.holds++
	if t.bulk() == 0 {
		c.scheduler.Enqueue(&t.place, kindOf(next), t)
	} else { // a DONE, with the WRITEs before it
		c.bulk.waiting.Push(t)
		c.admitBulkLocked()
	}
}

// unholdLocked runs on the shard, which returns a finished message after unlocking.
func (c *connection) unholdLocked(t *transfer) {
	t.holds--
	if t.holds > 0 {
		return
	}
	if err := c.releaseLocked(&t.memory); err != nil {
		// The key may still work, so the buffer stays here until the queue pair is gone.
		c.link.Fail(err)
		return
	}
	if t.message != nil {
		c.shard.outcomes = append(c.shard.outcomes, outcome{t.message.Owner, t.result})
	}
	c.transfers.put(t)
}

// send queues a message. If it is not taken and there is no error, the connection has closed. b is the caller's batch, or nil.
func (c *connection) send(m *lnd.Message, b *lnd.Batch) (taken bool, err error) {
	c.mu.Lock()
	if c.isOpen {
		err = c.sendLocked(m, b)
		taken = err == nil
	}
	c.mu.Unlock()
	return taken, err
}

func (c *connection) sendLocked(m *lnd.Message, b *lnd.Batch) error {
	t := c.transfers.get(m)
	form, err := c.prepareLocked(t)
	if err != nil && !c.mayWait(m.Data, err) {
		c.transfers.put(t)
		return err
	}
	c.unsent.Push(m, indexOf(t.cookie))
	if err != nil {
		c.waitLocked(t, err)
		c.shortage.outgoing = append(c.shortage.outgoing, t)
		return nil
	}

	c.enqueueLocked(t, form)
	if b != nil && !c.batching {
		c.batching = true
		b.Add(c)
	}
	// A registration is slow, so a batch waits for only one.
	if t.memory.owned && c.registered {
		c.flushLocked(nil, nil)
	} else {
		c.kickLocked()
	}
	c.registered = c.batching && (c.registered || t.memory.owned)
	return nil
}

// prepareLocked chooses the form in which t's message goes out, and readies its memory for that.
func (c *connection) prepareLocked(t *transfer) (form wire.IBType, err error) {
	m := t.message
	switch isGet := m.Header.Type == wire.Get; {
	case len(m.Data) <= wire.IBMaxImmediate, isGet && m.Header.Dst.NID != m.Hop.NID: // a router must not be sent a GET_REQ
		return wire.Immediate, nil
	case isGet:
		t.memory, err = c.exposeLocked(m.Data)
		return wire.GetReq, err
	default:
		t.memory, err = c.sourceLocked(m.Data)
		return wire.PutReq, err
	}
}

// recalledLocked ends the transfer of a message that the host has taken back.
func (c *connection) recalledLocked(_ *lnd.Message, index int) {
	t := c.transfers.all[index]
	if i := slices.Index(c.shortage.outgoing, t); i >= 0 {
		c.shortage.outgoing = slices.Delete(c.shortage.outgoing, i, i+1)
	} else {
		c.scheduler.Withdraw(&t.place)
	}
	c.driver.report(c.releaseLocked(&t.memory)) // its key was never told to anyone
	c.transfers.put(t)
	c.probeIfStarvedLocked()
	c.kickLocked()
}
