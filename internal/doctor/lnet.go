package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
)

const shareRemedy = "'check', 'ping' and 'trace' work beside it; give a second node its own address ('ip address add')"

// kernelLNet reports whether the module is loaded.
func (e *exam) kernelLNet() bool {
	e.topic = "kernel LNet"
	if len(e.list("sys/module/lnet")) == 0 {
		e.ok("not loaded")
		return false
	}
	modules := slices.DeleteFunc([]string{"lnet", "ko2iblnd", "ksocklnd", "lnet_selftest"}, func(name string) bool { return len(e.list("sys/module", name)) == 0 })
	text := "loaded (" + strings.Join(modules, ", ") + ")"
	var nids []string
	table := e.read("sys/kernel/debug/lnet/nis")
	for word := range strings.FieldsSeq(table) {
		if strings.Contains(word, "@") && word != "0@lo" && !slices.Contains(nids, word) {
			nids = append(nids, word)
		}
	}
	switch {
	case table == "":
		e.report(Warning, "see 'lnetctl net show'; "+shareRemedy, "%s; its NIDs cannot be read without root and debugfs", text)
	case len(nids) == 0:
		e.ok("%s; it has no network", text)
	default:
		e.report(Warning, shareRemedy, "%s; it has %s, which 'serve' and 'bench' cannot share", text, strings.Join(nids, ", "))
	}
	return true
}

func (e *exam) listeners(transport string, port uint16, all []host.Listener, kernelLNet bool) {
	e.topic = "ports"
	free := true
	for _, l := range all {
		if l.Addr.Port() != port {
			continue
		}
		free = false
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
	if free {
		e.ok("%s port %d is free", transport, port)
	}
}
