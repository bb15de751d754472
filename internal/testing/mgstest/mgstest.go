// Package mgstest is an MGS for tests. It shares no code with the client, and fails the test on a request that a real one would mind.
package mgstest

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"sync"
	"syscall"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

const blockSize = 8192

var order = binary.LittleEndian

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = order.AppendUint32(b, v)
	}
	return b
}

func withBuffers(b []byte, buffers ...[]byte) []byte {
	align := func() { b = append(b, make([]byte, -len(b)&7)...) }
	for _, buffer := range buffers {
		b = order.AppendUint32(b, uint32(len(buffer)))
	}
	for _, buffer := range buffers {
		align()
		b = append(b, buffer...)
	}
	align()
	return b
}

// Log is a client log.
type Log struct {
	Blocks  [][]byte
	lasts   []uint32 // the last record of each block
	records uint32
	// The records from cancelledFrom on, and before cancelledEnd, no longer count.
	cancelledFrom, cancelledEnd uint32
}

func (l *Log) appendRecord(kind uint32, data []byte) {
	l.records++
	length := uint32(16 + len(data) + 8)
	last := len(l.Blocks) - 1
	l.Blocks[last] = append(append(append(l.Blocks[last], words(length, l.records, kind, 0)...), data...), words(length, l.records)...)
	l.lasts[last] = l.records
}

// command adds a record.
func (l *Log) command(command uint32, id uint64, arguments ...string) {
	var buffers [][]byte
	for _, argument := range arguments {
		buffers = append(buffers, []byte(argument+"\x00"))
	}
	data := withBuffers(words(0x1cf60001, command, 0, 0, uint32(id), uint32(id>>32), 0, uint32(len(buffers))), buffers...)
	if last := len(l.Blocks) - 1; last < 0 || len(l.Blocks[last])+len(data)+48 > blockSize {
		if last >= 0 {
			l.appendRecord(0x10600000, make([]byte, blockSize-len(l.Blocks[last])-24))
		}
		l.Blocks, l.lasts = append(l.Blocks, nil), append(l.lasts, 0)
	}
	l.appendRecord(0x10620000, data)
}

// The flags of a target's marker.
const (
	Skipped  = 0x4
	Inactive = 0x10
)

// Add adds a target. Each server is a list of NIDs with commas between them.
func (l *Log) Add(flags uint32, target string, servers ...string) *Log {
	l.command(0xcf010, 0, "", string(words(1, 1|flags)))
	for i, server := range servers {
		node, _, _ := strings.Cut(server, ",")
		for text := range strings.SplitSeq(server, ",") {
			if id := nid.MustParse(text); id.IsLarge() {
				l.command(0xcf005, 0, "", node, text)
			} else {
				l.command(0xcf005, id.Short(), "", node)
			}
		}
		if i == 0 {
			l.command(0xcf003, 0, target+"-osc", target+"_UUID", node)
		} else {
			l.command(0xcf00b, 0, target+"-osc", node)
		}
	}
	l.command(0xcf010, 0, "", string(words(1, 2|flags)))
	return l
}

// AddSetting adds one command between markers, as the logs params and FSNAME-sptlrpc have them.
func (l *Log) AddSetting(command uint32, name, setting string) *Log {
	l.command(0xcf010, 0, "", string(words(1, 1)))
	l.command(command, 0, name, setting)
	l.command(0xcf010, 0, "", string(words(1, 2)))
	return l
}

// The commands for [Log.AddSetting].
const (
	Parameter = 0xce032
	Security  = 0xce016
)

// AddCancelled adds a target as 'lctl del_ost' leaves it.
func (l *Log) AddCancelled(target string, servers ...string) *Log {
	l.cancelledFrom = l.records + 1
	l.Add(0, target, servers...)
	l.cancelledEnd = l.records + 1
	return l
}

// Header returns the log's first block.
func (l *Log) Header() []byte {
	const bitmapAt = 88
	header := make([]byte, blockSize)
	copy(header, words(blockSize, 0, 0x10645539, 0, 0, 0, l.records+1, bitmapAt, 0, 4))
	for record := range l.records + 1 {
		if record < l.cancelledFrom || record >= l.cancelledEnd {
			header[bitmapAt+record/8] |= 1 << (record % 8)
		}
	}
	copy(header[blockSize-8:], words(blockSize, l.records))
	return header
}

// Reporter is a test, or a program that serves for one.
type Reporter interface {
	Errorf(format string, args ...any)
}

// Server is an MGS with one file system, or an MDS or OSS that knows no client.
type Server struct {
	tb          Reporter
	replyPortal uint32
	node        *lnet.Node
	logs        map[string]*Log

	mu      sync.Mutex
	exports map[uint64]bool
	served  int
	opened  []*Log // a cursor has a place in this list
	drop    func(request int) bool
	table   []byte // for imperative recovery
}

// Serve runs an MGS on a node, until that closes.
func Serve(tb Reporter, node *lnet.Node, fileSystem string, log *Log) *Server {
	s := serve(tb, node, 26, 25, 7<<10)
	s.SetLog(fileSystem+"-client", log)
	return s
}

// ServeMDS is [Serve] for a metadata server.
func ServeMDS(tb Reporter, node *lnet.Node) *Server { return serve(tb, node, 12, 10, 64<<10) }

// ServeOSS is [Serve] for an object server.
func ServeOSS(tb Reporter, node *lnet.Node) *Server { return serve(tb, node, 28, 4, 16<<10) }

func serve(tb Reporter, node *lnet.Node, portal, replyPortal uint32, maxRequest int) *Server {
	s := &Server{tb: tb, node: node, replyPortal: replyPortal, logs: map[string]*Log{}, exports: map[uint64]bool{}}
	md := lnet.MD{Buffer: make([]byte, 4<<20), Put: true, MaxSize: maxRequest}
	if _, err := node.Attach(portal, lnet.Match{Ignore: ^uint64(0)}, md, s.handle); err != nil {
		tb.Errorf("cannot serve: %v", err)
	}
	return s
}

// SetLog adds a log, such as params.
func (s *Server) SetLog(name string, log *Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[name+"\x00"] = log
}

// Restart records in the table for imperative recovery that an OST has started on a node.
func (s *Server) Restart(index uint32, on nid.NID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	large := on.Large()
	s.table = append(append(s.table, words(uint32(len(s.table)+2), 0, 1, index, 44, 2|1<<8|20<<16|1<<24)...), large[:]...)
}

// DropReplies loses the replies to the requests, counted from 1, that drop picks.
func (s *Server) DropReplies(drop func(request int) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop = drop
}

// Exports returns the number of clients that are connected.
func (s *Server) Exports() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.exports)
}

func (s *Server) handle(e lnet.Event) {
	if e.Kind != lnet.EventPut {
		return
	}
	count := int(order.Uint32(e.Data))
	var buffers [][]byte
	for i, at := 0, (32+4*count+7)&^7; i < count; i++ {
		length := int(order.Uint32(e.Data[32+4*i:]))
		buffers, at = append(buffers, e.Data[at:at+length]), at+(length+7)&^7
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	answer, status := s.answerLocked(buffers)
	body := append(words(cookieOf(buffers), 0, 4713, 3, order.Uint32(buffers[0][16:]), uint32(-int32(status))), make([]byte, 160)...)
	reply := withBuffers(words(uint32(1+len(answer)), 0, 0x0BD00BD3, 0, 0, 0, 0, 0), append([][]byte{body}, answer...)...)
	s.served++
	if order.Uint32(buffers[0][16:]) == 256 {
		_, _ = s.node.StartPut(e.ReplyTo(33, e.MatchBits), s.table, lnet.PutOptions{}, func(lnet.Event) {})
	}
	if s.drop == nil || !s.drop(s.served) {
		_, _ = s.node.StartPut(e.ReplyTo(s.replyPortal, e.MatchBits), reply, lnet.PutOptions{}, func(lnet.Event) {}) // it may have no route
	}
}

// cookieOf returns the export that a connect gets, which follows from its client's name.
func cookieOf(request [][]byte) uint32 {
	if order.Uint32(request[0][16:]) != 250 {
		return 0
	}
	return crc32.ChecksumIEEE(request[2]) | 1
}

func (s *Server) answerLocked(request [][]byte) ([][]byte, syscall.Errno) {
	operation := order.Uint32(request[0][16:])
	switch {
	case operation == 250:
		if string(request[1][:4]) != "MGS\x00" || order.Uint64(request[4])&0x10000000000 == 0 {
			s.tb.Errorf("a connect to %q with the flags %#x; want the MGS, and imperative recovery", request[1], order.Uint64(request[4]))
		}
		s.exports[uint64(cookieOf(request))] = true
		return [][]byte{request[4]}, 0
	case !s.exports[order.Uint64(request[0])]:
		return nil, syscall.ENOTCONN
	case operation == 251:
		delete(s.exports, order.Uint64(request[0]))
		return nil, 0
	case operation == 256 && order.Uint16(request[1][72:]) == 2:
		return [][]byte{words(9, 0, 9, 0)}, 0
	case operation == 501 && s.logs[string(request[2])] == nil:
		return nil, syscall.ENOENT
	case operation == 501:
		s.opened = append(s.opened, s.logs[string(request[2])])
		return [][]byte{append(words(uint32(len(s.opened)-1)), request[1][4:]...)}, 0
	case operation == 503:
		return [][]byte{s.opened[order.Uint32(request[1])].Header()}, 0
	case operation == 502:
		log := s.opened[order.Uint32(request[1])]
		for i, last := range log.lasts {
			if last >= order.Uint32(request[1][28:]) {
				return [][]byte{request[1], append(log.Blocks[i], make([]byte, blockSize-len(log.Blocks[i]))...)}, 0
			}
		}
	}
	s.tb.Errorf("a reader of the log has no use for the request %d", operation)
	return nil, syscall.EPROTO
}
