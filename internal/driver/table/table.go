// Package table is a driver's table of peers. A look-up takes no lock and writes nothing, and a walk holds up nobody.
package table

import (
	"sync"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
)

// Table maps keys to values, none of which is V's zero value. The zero value is empty. It is safe for concurrent use.
type Table[K, V comparable] struct {
	entries sync.Map // from K to *entry[V]; changed only under mu

	mu    lock.Mutex
	order container.List[V]
}

type entry[V comparable] struct {
	value V
	node  container.Node[V]
}

func (t *Table[K, V]) find(key K) *entry[V] {
	found, _ := t.entries.Load(key)
	e, _ := found.(*entry[V])
	return e
}

// Get returns the value of key, or the zero value.
func (t *Table[K, V]) Get(key K) (value V) {
	if e := t.find(key); e != nil {
		return e.value
	}
	return value
}

// Add stores value unless key has one already, and returns the one that key has now.
func (t *Table[K, V]) Add(key K, value V) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.find(key); e != nil {
		return e.value
	}
	e := &entry[V]{value: value}
	t.order.Push(&e.node, value)
	t.entries.Store(key, e)
	return value
}

// Delete removes key.
func (t *Table[K, V]) Delete(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.find(key); e != nil {
		e.node.Remove()
		t.entries.Delete(key)
	}
}

// Each calls visit, under no lock, with the values in the order in which they were added.
// It leaves out those added meanwhile, and may include one that has just been deleted.
func (t *Table[K, V]) Each(visit func(V)) {
	container.Walk(&t.order, &t.mu, func(value V) (V, bool) { return value, true }, visit)
}
