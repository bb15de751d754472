// Package pinned holds the memory that stays registered with RDMA devices, so that transfers need no copy.
package pinned

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/rdma"
)

// Regions is a set of [Region] that can be searched by address, so that users of
// zero-copy memory pass plain slices. The zero value is empty and ready.
type Regions struct {
	mu     sync.Mutex                // held to replace sorted
	sorted atomic.Pointer[[]*Region] // by address; never changed in place
	pauses atomic.Int32

	hasUnpinned atomic.Bool
}

// Region is memory outside the Go heap, registered with a device when first used there.
type Region struct {
	set     *Regions
	bytes   []byte
	pooled  bool
	holders atomic.Int32

	// mu is held to replace registrations, and for as long as the making of one takes.
	mu            lock.Mutex
	freed         bool
	registrations atomic.Pointer[[]registration] // never changed in place
}

type registration struct {
	device rdma.Device
	access rdma.Access
	mr     rdma.MR
}

func (s *Regions) list() []*Region {
	if list := s.sorted.Load(); list != nil {
		return *list
	}
	return nil
}

// after returns the index of the first region that starts above addr.
func after(list []*Region, addr uint64) int {
	return sort.Search(len(list), func(i int) bool { return rdma.Addr(list[i].bytes) > addr })
}

// hugePageSize is that of amd64, and of arm64 with 4 KiB pages. Huge pages are quicker to pin, and save the adapter address translations.
const hugePageSize = 2 << 20

// NewRegion maps size zeroed bytes that belong to no set.
func NewRegion(size int) (*Region, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	if size >= hugePageSize {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // it fails only on a kernel without them
	}
	return &Region{bytes: b}, nil
}

// Alloc adds a new region to the set.
func (s *Regions) Alloc(size int) (*Region, error) { return s.alloc(size, false) }

func (s *Regions) alloc(size int, pooled bool) (*Region, error) {
	r, err := NewRegion(size)
	if err != nil {
		return nil, err
	}
	r.set, r.pooled = s, pooled
	s.mu.Lock()
	defer s.mu.Unlock()
	list := slices.Insert(slices.Clone(s.list()), after(s.list(), rdma.Addr(r.bytes)), r)
	s.sorted.Store(&list)
	return r, nil
}

// Find returns the region that holds all of b, or nil.
func (s *Regions) Find(b []byte) *Region {
	list := s.list()
	i := after(list, rdma.Addr(b))
	if i == 0 || rdma.Addr(b)+uint64(len(b)) > rdma.Addr(list[i-1].bytes)+uint64(len(list[i-1].bytes)) {
		return nil
	}
	return list[i-1]
}

// Forget ends all registrations with a device that is about to close.
func (s *Regions) Forget(device rdma.Device) (err error) {
	// The lock keeps a region that is being freed in the list until it has left the device.
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.list() {
		err = errors.Join(err, r.forget(device))
	}
	return err
}

func (r *Region) forget(device rdma.Device) error {
	r.mu.Lock()
	var kept, ended []registration
	for _, reg := range r.registered() {
		if reg.device == device {
			ended = append(ended, reg)
		} else {
			kept = append(kept, reg)
		}
	}
	r.registrations.Store(&kept)
	r.mu.Unlock()
	return deregister(ended)
}

func deregister(registrations []registration) (err error) {
	for _, reg := range registrations {
		err = errors.Join(err, reg.device.Deregister(reg.mr))
	}
	return err
}

func (r *Region) registered() []registration {
	if list := r.registrations.Load(); list != nil {
		return *list
	}
	return nil
}

func (r *Region) find(device rdma.Device, access rdma.Access) (rdma.MR, bool) {
	for _, reg := range r.registered() {
		if reg.device == device && reg.access == access {
			return reg.mr, true
		}
	}
	return rdma.MR{}, false
}

// Bytes returns the memory, which is gone after [Region.Free].
func (r *Region) Bytes() []byte { return r.bytes }

// HasRegistrations reports whether any device knows the region.
func (r *Region) HasRegistrations() bool { return len(r.registered()) > 0 }

// IsRegistered reports whether [Region.Register] would return at once.
func (r *Region) IsRegistered(device rdma.Device, access rdma.Access) bool {
	_, ok := r.find(device, access)
	return ok
}

// Register returns the region's registration with a device, making it the first time. Later calls take no lock.
func (r *Region) Register(device rdma.Device, access rdma.Access) (rdma.MR, error) {
	if mr, ok := r.find(device, access); ok {
		return mr, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if mr, ok := r.find(device, access); ok {
		return mr, nil
	}
	if r.freed {
		return rdma.MR{}, fmt.Errorf("the region has been freed: %w", os.ErrClosed)
	}
	mr, err := device.Register(r.bytes, access|rdma.Relaxed)
	if err != nil {
		return mr, err
	}
	list := append(slices.Clone(r.registered()), registration{device, access, mr})
	r.registrations.Store(&list)
	return mr, nil
}

// Free deregisters and unmaps the region. No transfer may be using it. A second call does nothing.
func (r *Region) Free() error {
	r.mu.Lock() // before the set's, since it may have to wait for a registration
	wasFreed := r.freed
	r.freed = true
	r.mu.Unlock()
	if wasFreed {
		return nil
	}
	if s := r.set; s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		list := container.Without(s.list(), r)
		s.sorted.Store(&list)
	}
	r.mu.Lock()
	registrations := r.registered()
	r.registrations.Store(nil)
	r.mu.Unlock()
	return errors.Join(deregister(registrations), unix.Munmap(r.bytes))
}
