// Package naming reads the ways in which a peer can be named: NIDs, ranges, host names and mount strings.
package naming

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/lnetd/lnetd/nid"
)

var (
	fileSystem  = regexp.MustCompile(`:/(?:\D|\d+[^\d@]|\d{4,}|$).*`) // but not the length of an IPv6 prefix
	shortNumber = regexp.MustCompile(`^(?:.*@\w+|[^:]*)(:/\d{1,3})$`) // a name, since what comes before it is no IPv6 prefix
	listItem    = regexp.MustCompile(`(?:\[[^\]]*\]?|[^\s,@\[])+(?:@[^\s,:]*)?|@[^\s,:]*`)
	defaultPID  = regexp.MustCompile(`(^|[\s,]|@\w+:)12345-([\d.\[\],/*-]+(?:@|$)|[[:xdigit:]]*:)`)
	hostName    = regexp.MustCompile(`^(?:[\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)
)

// WithoutPID takes the "12345-" that lctl prints from before each NID in text.
func WithoutPID(text string) string { return defaultPID.ReplaceAllString(text, "$1$2") }

// IsHostName reports whether text could be a host's name, and not an address.
func IsHostName(text string) bool { return hostName.MatchString(text) }

// cutPath cuts a mount string at its ":/".
func cutPath(text string) (nids, path string) {
	if at := fileSystem.FindStringIndex(text); at != nil {
		return text[:at[0]], text[at[0]+2 : at[1]]
	}
	if at := shortNumber.FindStringSubmatchIndex(text); at != nil {
		return text[:at[2]], text[at[2]+2:]
	}
	return text, ""
}

// FileSystem returns the name after the ":/" of a mount string, without any subdirectory. It is empty for any other text.
func FileSystem(text string) string {
	_, path := cutPath(text)
	words := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || unicode.IsSpace(r) })
	if len(words) == 0 {
		return ""
	}
	return words[0]
}

// Split cuts at commas and spaces outside brackets, and at colons outside IPv6 addresses.
func Split(text string) (words []string) {
	text, _ = cutPath(WithoutPID(text))
	for _, at := range listItem.FindAllStringIndex(text, -1) {
		item := text[at[0]:at[1]]
		if at[0] > 0 && !strings.ContainsAny(text[at[0]-1:at[0]], ", \t\n") {
			item = strings.TrimPrefix(item, ":") // it follows a net
		}
		if strings.Contains(item, "::") || strings.Count(item, ":") == 7 {
			words = append(words, item)
		} else {
			words = append(words, strings.FieldsFunc(item, func(r rune) bool { return r == ':' })...)
		}
	}
	return words
}

// Target is a NID, or else a host name on a net.
type Target struct {
	NID  nid.NID
	Host string
	Net  nid.Net
}

// Parse lists the targets in texts. It does no I/O.
func Parse(texts ...string) (targets []Target, err error) {
	for _, text := range texts {
		words := Split(text)
		if len(words) == 0 {
			return nil, fmt.Errorf("bad NID %q: write one like 192.0.2.1@tcp", text)
		}
		for _, word := range words {
			if targets, err = appendWord(targets, word); err != nil {
				return nil, err
			}
		}
	}
	return targets, nil
}

func appendWord(targets []Target, word string) ([]Target, error) {
	ranges, err := nid.ParseRanges(word)
	if err != nil {
		name, netName, hasNet := strings.Cut(word, "@")
		if !hasNet {
			netName = "tcp"
		}
		network, netErr := nid.ParseNet(netName)
		if netErr != nil || !IsHostName(name) {
			return nil, err
		}
		return append(targets, Target{Host: name, Net: network}), nil
	}
	for _, r := range ranges {
		nids, err := r.Expand()
		if err != nil {
			return nil, err
		}
		for _, n := range nids {
			targets = append(targets, Target{NID: n, Net: n.Net()})
		}
		if len(targets) > nid.MaxExpansion {
			return nil, fmt.Errorf("more than %d targets: narrow the ranges", nid.MaxExpansion)
		}
	}
	return targets, nil
}

func (t Target) String() string {
	if t.Host != "" {
		return t.Host + "@" + t.Net.String()
	}
	return t.NID.String()
}

// Resolve returns the target's NID. Like Lustre, it prefers a host's IPv4 address.
func (t Target) Resolve(ctx context.Context) (nid.NID, error) {
	if t.Host == "" {
		return t.NID, nil
	}
	family := "ip4"
	if t.Net.Type == nid.TCP {
		family = "ip"
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, family, t.Host)
	if err != nil || len(addrs) == 0 {
		return nid.NID{}, cmp.Or(err, fmt.Errorf("%s has no address", t.Host))
	}
	shortest := slices.MinFunc(addrs, func(a, b netip.Addr) int { return cmp.Compare(a.Unmap().BitLen(), b.Unmap().BitLen()) })
	return nid.FromAddr(shortest, t.Net), nil
}
