package credits

import "github.com/lnetd/lnetd/internal/base/lock"

// Cache holds the tokens of one [Pool] that one user has given back. The user's own mutex
// guards it, so a user who holds that anyway takes and keeps tokens with no further lock.
type Cache[Token any] struct {
	mu     *lock.Mutex
	isOpen bool // the pool knows of it, and nobody waits there
	tokens []Token
}

// Init names the mutex. No method of the pool is called under it, apart from [Pool.Waiting].
func (c *Cache[Token]) Init(mu *lock.Mutex) {
	c.mu = mu
	c.tokens = make([]Token, 0, 16) // whole cache lines, so that no other user's tokens lie in them
}

// TakeLocked returns a token, if the cache has one.
func (c *Cache[Token]) TakeLocked() (Token, bool) { return pop(&c.tokens) }

// KeepLocked takes a token back. If it returns false, the token goes to [Pool.Return] instead.
func (c *Cache[Token]) KeepLocked(token Token) bool {
	if c.isOpen {
		c.tokens = append(c.tokens, token)
	}
	return c.isOpen
}

// Take is TakeLocked for a caller who does not hold the mutex.
func (c *Cache[Token]) Take() (token Token, ok bool) {
	c.mu.Lock()
	token, ok = c.TakeLocked()
	c.mu.Unlock()
	return token, ok
}

func (c *Cache[Token]) keep(token Token) bool {
	c.mu.Lock()
	kept := c.KeepLocked(token)
	c.mu.Unlock()
	return kept
}

func (c *Cache[Token]) swap(token *Token, fits func(Token) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return swap(c.tokens, token, fits)
}

func pop[Token any](tokens *[]Token) (token Token, ok bool) {
	last := len(*tokens) - 1
	if last < 0 {
		return token, false
	}
	token, *tokens = (*tokens)[last], (*tokens)[:last]
	return token, true
}
