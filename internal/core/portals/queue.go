package portals

import (
	"slices"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

// maxIndexes is the most ways in which one portal's PUTs are indexed. A further way replaces them all.
const maxIndexes = 8

// Held is a PUT's place in a [Backlog]. Its user embeds it in Put.
type Held[Put comparable] struct {
	Portal uint32
	Bits   uint64
	Sender nid.NID
	Value  Put

	number  uint64 // the older has the lower
	inOrder container.Node[*Held[Put]]
	indexed []*container.Node[*Held[Put]] // one for each of its queue's indexes
}

// Wanted describes the PUTs that a buffer takes.
type Wanted struct {
	Portal       uint32
	Bits, Ignore uint64
	Senders      []nid.NID // nil is anyone
}

// queue is the PUTs of one portal. It has an index for each form of match that buffers have asked for.
type queue[Put comparable] struct {
	inOrder    container.List[*Held[Put]]
	indexes    []*index[Put]
	lastNumber uint64
}

// form is what of a PUT a buffer looks at.
type form struct {
	ignore   uint64
	bySender bool
}

type key struct {
	bits   uint64
	sender nid.NID
}

func (f form) key(bits uint64, sender nid.NID) key {
	if !f.bySender {
		sender = nid.NID{}
	}
	return key{bits &^ f.ignore, sender}
}

// index lists together the PUTs that look alike to the buffers of one form.
type index[Put comparable] struct {
	form
	alike map[key]*container.List[*Held[Put]]
}

func (x *index[Put]) add(h *Held[Put]) {
	k, node := x.key(h.Bits, h.Sender), new(container.Node[*Held[Put]])
	if x.alike[k] == nil {
		x.alike[k] = new(container.List[*Held[Put]])
	}
	x.alike[k].Push(node, h)
	h.indexed = append(h.indexed, node)
}

func (q *queue[Put]) push(h *Held[Put]) {
	q.lastNumber++
	h.number = q.lastNumber
	q.inOrder.Push(&h.inOrder, h)
	for _, x := range q.indexes {
		x.add(h)
	}
}

func (q *queue[Put]) remove(h *Held[Put]) {
	h.inOrder.Remove()
	for i, x := range q.indexes {
		h.indexed[i].Remove()
		if k := x.key(h.Bits, h.Sender); x.alike[k].Empty() {
			delete(x.alike, k)
		}
	}
	if q.inOrder.Empty() {
		q.indexes = nil // a map never shrinks
	}
}

func (q *queue[Put]) indexFor(f form) *index[Put] {
	if i := slices.IndexFunc(q.indexes, func(x *index[Put]) bool { return x.form == f }); i >= 0 {
		return q.indexes[i]
	}
	if len(q.indexes) == maxIndexes {
		q.indexes = nil
	}
	x := &index[Put]{f, map[key]*container.List[*Held[Put]]{}}
	for h := range q.inOrder.All() {
		h.indexed = h.indexed[:len(q.indexes)]
		x.add(h)
	}
	q.indexes = append(q.indexes, x)
	return x
}

// oldest returns nil if accept agrees to none of the wanted PUTs.
func (q *queue[Put]) oldest(w Wanted, accept func(Put) bool) (oldest *Held[Put]) {
	if q.inOrder.Empty() {
		return nil
	}
	x, senders := q.indexFor(form{w.Ignore, w.Senders != nil}), w.Senders
	if !x.bySender {
		senders = []nid.NID{{}}
	}
	for _, sender := range senders {
		h := firstOf(x.alike[x.key(w.Bits, sender)], accept)
		if h != nil && (oldest == nil || h.number < oldest.number) {
			oldest = h
		}
	}
	return oldest
}

func firstOf[Put comparable](alike *container.List[*Held[Put]], accept func(Put) bool) *Held[Put] {
	if alike == nil {
		return nil
	}
	for h := range alike.All() {
		if accept(h.Value) {
			return h
		}
	}
	return nil
}
