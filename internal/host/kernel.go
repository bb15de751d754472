package host

import (
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// TOS returns the traffic class with which to test a kind of net: the given one, or else that of the kernel's LNet driver.
// origin says which in words, and is empty if there is none.
func TOS(given lnd.Setting, kind nid.Type) (tos lnd.Setting, origin string) {
	return tosIn(os.DirFS("/sys/module"), given, kind)
}

func tosIn(modules fs.FS, given lnd.Setting, kind nid.Type) (tos lnd.Setting, origin string) {
	if given.IsSet {
		return given, "as asked"
	}
	module := map[nid.Type]string{nid.TCP: "ksocklnd", nid.O2IB: "ko2iblnd"}[kind]
	text, _ := fs.ReadFile(modules, module+"/parameters/tos") // 2.15 has no such option
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 8)
	if err != nil { // -1 is the option's default
		return lnd.Setting{}, ""
	}
	return lnd.Setting{Value: uint8(value), IsSet: true}, "the option tos of the kernel's " + module
}
