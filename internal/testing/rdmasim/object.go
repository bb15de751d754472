package rdmasim

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"syscall"
	"time"
)

// stream is a named source of random numbers. What it yields depends on the seed and
// on its name, and not on how many numbers any other stream has yielded.
type stream struct {
	source   rand.PCG
	name     uint64 // a hash of the seed and of the path that leads here
	children uint64
}

func newStream(seed uint64, name string) stream {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // a hash takes every write
	s := stream{name: rand.NewPCG(seed, hash.Sum64()).Uint64()}
	s.source.Seed(s.name, seed)
	return s
}

// child returns the stream of the next object that the owner of s creates.
func (s *stream) child(kind string) stream {
	s.children++
	return newStream(s.name+s.children, kind)
}

func (s *stream) chance(p float64) bool {
	return p > 0 && float64(s.source.Uint64()>>11) < p*(1<<53)
}

func (s *stream) below(limit int64) int64 { return int64(s.source.Uint64() % uint64(limit)) }

// object is the part of everything that can be destroyed.
type object struct {
	stream
	net       *Network
	kind      string
	serial    uint32 // names the object in a trace
	destroyed bool
}

func (n *Network) newObject(parent *stream, kind string) object {
	n.live[kind]++
	n.lastSerial++
	return object{stream: parent.child(kind), net: n, kind: kind, serial: n.lastSerial}
}

func (o *object) newChild(kind string) object { return o.net.newObject(&o.stream, kind) }

func (o *object) record(what string) { o.net.record(fmt.Sprintf("%s %d: %s", o.kind, o.serial, what)) }

func (o *object) exists() error {
	if o.destroyed {
		return o.net.violate("use of a destroyed " + o.kind)
	}
	return nil
}

// usable is exists for a call that may fail at random.
func (o *object) usable() error {
	if o.chance(o.net.faults.FailCall) {
		o.record("a call fails")
		return errors.Join(o.exists(), syscall.EIO)
	}
	return o.exists()
}

func (o *object) destroy() error {
	if err := o.exists(); err != nil {
		return err
	}
	if o.net.trace != nil {
		o.record("destroyed")
	}
	o.destroyed = true
	o.net.live[o.kind]--
	return nil
}

// destroyUnused is destroy for an object that others use. If it still has users, that counts as a misuse.
func (o *object) destroyUnused(users int, misuse string) (err error) {
	if users > 0 {
		err = o.net.violate(misuse)
	}
	return errors.Join(err, o.destroy())
}

// delay returns how late the object's next event or work request is.
func (o *object) delay() time.Duration {
	faults := &o.net.faults
	if faults.Delay == 0 {
		return 0
	}
	tick := max(faults.Tick, 1)
	return time.Duration(o.below(int64(faults.Delay))).Truncate(tick) + tick
}
