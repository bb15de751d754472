package rdmasim

import (
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// simulatedWorld is a [sched.World] with its own random stream, whose timers belong to the network.
type simulatedWorld struct {
	network *Network

	mu     sync.Mutex
	random stream
}

// World returns a world for code that has no fabric to take one from. Its random numbers follow from the seed and name.
func (n *Network) World(name string) sched.World {
	return &simulatedWorld{network: n, random: newStream(n.seed, name)}
}

func (w *simulatedWorld) Now() time.Time { return time.Now() }

func (w *simulatedWorld) Uint64() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.source.Uint64()
}

func (w *simulatedWorld) AfterFunc(d time.Duration, f func()) sched.Timer {
	if w.network.scheduler == nil {
		return time.AfterFunc(d, f)
	}
	return w.network.scheduler.after(d, func() { go f() })
}

func (w *simulatedWorld) NewTurn() sched.Turn { return w.network.newTurn() }

// Preempt sets one caller in four aside, for long enough that a node can close meanwhile.
func (w *simulatedWorld) Preempt() {
	if w.Uint64()%4 != 0 {
		return
	}
	turn := w.NewTurn()
	time.Sleep(sched.Jitter(w, 20*time.Millisecond))
	turn.Wait()
}

func (n *Network) newTurn() sched.Turn {
	if n.scheduler == nil {
		return nil
	}
	return n.scheduler.newTurn()
}
