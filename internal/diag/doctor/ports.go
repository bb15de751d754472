package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
)

func (e *exam) listeners(transport string, port uint16, all []host.Listener, kernelLNet bool) {
	e.topic = "ports"
	onPort := slices.DeleteFunc(all, func(l host.Listener) bool { return l.Addr.Port() != port })
	for _, l := range onPort {
		owner := l.Owner()
		text := fmt.Sprintf("%s %v is held by ", transport, l.Addr)
		switch {
		case strings.HasPrefix(owner, "lnetd"), l.Module == "ko2iblnd":
			e.ok("%s%s", text, owner)
		case owner == "" && kernelLNet:
			e.ok("%sthe kernel's LNet, most likely", text)
		default:
			e.report(Warning, "unless that is an LNet node, stop it, or choose another port on all nodes", "%s%s", text, cmp.Or(owner, "a program that this user cannot see"))
		}
	}
	if len(onPort) == 0 {
		e.ok("%s port %d is free", transport, port)
	}
}
