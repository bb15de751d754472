package netstate_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestANIDHasUsersFromItsFirstProcessUntilTheLastHasLeft(t *testing.T) {
	var users netstate.Users
	testnet.Want(t, "one is the first", users.Add(1), true)
	testnet.Want(t, "another is", users.Add(2), false)
	users.Remove(2)
	testnet.Want(t, "users while one stays", users.Any(), true)
	users.Remove(1)
	testnet.Want(t, "users once both have left", users.Any(), false)
	testnet.Want(t, "the next is the first again", users.Add(2), true)
}
