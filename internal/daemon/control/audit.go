package control

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/plain"
)

const (
	// maxLoggedChanges bounds a line of the log: an import may change many thousands of things.
	maxLoggedChanges = 100
	maxLoggedError   = 1000
	// maxLookupTime keeps a name service that is down from holding up commands.
	maxLookupTime = 250 * time.Millisecond
	maxKnownNames = 1024
)

// logChanges records what the command of a request has changed, and who gave it.
func logChanges(ctx context.Context, changes ...string) {
	who := callerOf(ctx)
	if len(changes) == 0 {
		who.server.Log.Info("a command changed nothing", who.fields()...)
		return
	}
	who.server.Audit.Info("changed by a command", append(who.fields(), zap.Strings("changes", plain.Abridge(changes, maxLoggedChanges)))...)
}

// logRefusal records a command that was not allowed, or could not be carried out.
func logRefusal(ctx context.Context, route string, reason error) {
	who := callerOf(ctx)
	if line := who.server.Log.Check(zap.WarnLevel, "refused a command"); line != nil {
		line.Write(append(who.fields(), zap.String("route", route), zap.String("reason", fmt.Sprintf("%.*s", maxLoggedError, reason)))...)
	}
}

// fields names the caller. Behind sudo, the login user says more than the user.
func (c *caller) fields() []zap.Field {
	if c.user == unknownUser {
		return nil
	}
	names := c.server.names
	fields := []zap.Field{zap.Uint32("uid", c.user), zap.String("user", names.of(c.user)), zap.Int32("pid", c.pid)}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", c.pid)) // the kernel may not keep it
	if id, err := strconv.ParseUint(string(text), 10, 32); err == nil && uint32(id) != unknownUser && uint32(id) != c.user {
		fields = append(fields, zap.Uint64("login_uid", id), zap.String("login_user", names.of(uint32(id))))
	}
	return fields
}

// userNames looks up users' names, and remembers them.
type userNames struct {
	turn chan struct{} // held by the one lookup in progress

	mu    sync.Mutex
	known map[uint32]string
}

func newUserNames() *userNames {
	return &userNames{turn: make(chan struct{}, 1), known: map[uint32]string{}}
}

// of returns nothing if the user has no name, or it cannot be found in time.
func (u *userNames) of(id uint32) string {
	u.mu.Lock()
	name, isKnown := u.known[id]
	u.mu.Unlock()
	if isKnown {
		return name
	}
	giveUp, found := time.After(maxLookupTime), make(chan string, 1)
	select {
	case u.turn <- struct{}{}:
		go func() { found <- u.lookUp(id) }() // nobody can wait for it: the C library's lookup cannot be cancelled
	case <-giveUp:
		return ""
	}
	select {
	case name = <-found:
	case <-giveUp:
	}
	return name
}

func (u *userNames) lookUp(id uint32) string {
	defer func() { <-u.turn }()
	account, err := user.LookupId(fmt.Sprint(id))
	if err != nil {
		return ""
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.known) >= maxKnownNames {
		clear(u.known)
	}
	u.known[id] = account.Username
	return account.Username
}

func describeFault(f lnet.Fault) string {
	text, _ := json.Marshal(f) // it has just come as JSON
	return "fault rule " + string(text)
}
