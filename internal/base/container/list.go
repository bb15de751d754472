// Package container has the list and the queue that the data path uses. Neither allocates once it is warm.
package container

import (
	"iter"
	"sync"
)

// Node is an item's place in at most one list. The zero value is in none.
type Node[T comparable] struct {
	prev, next *Node[T]
	item       T
}

// Listed reports whether the node is in a list.
func (n *Node[T]) Listed() bool { return n.next != nil }

// Remove takes the node out of its list, and reports whether it was in one.
func (n *Node[T]) Remove() bool {
	if !n.Listed() {
		return false
	}
	n.prev.next = n.next
	n.next.prev = n.prev
	*n = Node[T]{}
	return true
}

func (n *Node[T]) insertBefore(next *Node[T]) {
	n.prev, n.next = next.prev, next
	n.prev.next = n
	next.prev = n
}

// List is an intrusive list: its nodes are fields of the items, so adding and removing
// take constant time and no memory. No item is T's zero value.
// The zero value is empty. It must not be copied once it has been used.
type List[T comparable] struct{ root Node[T] }

func (l *List[T]) sentinel() *Node[T] {
	if l.root.next == nil {
		l.root.prev, l.root.next = &l.root, &l.root
	}
	return &l.root
}

// Push adds item at the tail. Its node must be in no list.
func (l *List[T]) Push(node *Node[T], item T) {
	node.item = item
	node.insertBefore(l.sentinel())
}

// first returns the first node that is not a marker of [Walk], or nil.
func (l *List[T]) first() *Node[T] {
	var marker T
	for n := l.sentinel().next; n != &l.root; n = n.next {
		if n.item != marker {
			return n
		}
	}
	return nil
}

// Empty reports whether the list has no item.
func (l *List[T]) Empty() bool { return l.first() == nil }

// Head returns the first item, or T's zero value.
func (l *List[T]) Head() (item T) {
	if n := l.first(); n != nil {
		item = n.item
	}
	return item
}

// Pop removes the head, if there is one.
func (l *List[T]) Pop() (item T, ok bool) {
	n := l.first()
	if n == nil {
		return item, false
	}
	item = n.item
	n.Remove()
	return item, true
}

// PopTail removes the last item, if there is one.
func (l *List[T]) PopTail() (item T, ok bool) {
	var marker T
	for n := l.sentinel().prev; n != &l.root; n = n.prev {
		if n.item != marker {
			item = n.item
			n.Remove()
			return item, true
		}
	}
	return item, false
}

// MoveTo moves all items to the tail of another list, in constant time.
func (l *List[T]) MoveTo(other *List[T]) {
	head, tail := l.sentinel().next, l.root.prev
	if head == &l.root {
		return
	}
	end := other.sentinel()
	head.prev, tail.next = end.prev, end
	end.prev.next = head
	end.prev = tail
	l.root = Node[T]{}
}

// All yields the items in order. The list must not change meanwhile.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		var marker T
		for n := l.sentinel().next; n != &l.root; n = n.next {
			if n.item != marker && !yield(n.item) {
				return
			}
		}
	}
}

// Piece is the most items that one hold of a lock deals with.
const Piece = 64

// Walk goes through a list of any length without holding up others who need mu, which guards it.
// It calls pick under mu, a [Piece] of items at a time, and act without mu on what pick has accepted.
// Both may remove items. Items that are added meanwhile are left out.
func Walk[T, Picked comparable](l *List[T], mu sync.Locker, pick func(T) (Picked, bool), act func(Picked)) {
	mu.Lock()
	if l.Empty() {
		mu.Unlock()
		return
	}
	var (
		marker      T
		cursor, end Node[T]
		room        [Piece]Picked
		picked      = room[:0]
	)
	cursor.insertBefore(l.sentinel().next)
	end.insertBefore(l.sentinel())
	for more := true; more; {
		for i := 0; i < Piece && cursor.next != &end; i++ {
			n := cursor.next
			cursor.Remove()
			cursor.insertBefore(n.next)
			if n.item == marker {
				continue
			}
			if p, ok := pick(n.item); ok {
				picked = append(picked, p)
			}
		}
		more = cursor.next != &end
		mu.Unlock()
		for _, p := range picked {
			act(p)
		}
		picked = picked[:0]
		mu.Lock()
	}
	cursor.Remove()
	end.Remove()
	mu.Unlock()
}
