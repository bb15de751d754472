package wire

import (
	"errors"
	"fmt"
)

const (
	// PageSize is the smallest page of a selftest node.
	PageSize = 4096
	// MaxDestinations is the longest destination list that fits one page.
	// Stock nodes misread, or crash on, longer ones.
	MaxDestinations = PageSize / destinationSize

	largestPage = 64 << 10
)

// Validate reports whether every stock release serves the transfer.
func (b BRW) Validate() error {
	switch {
	case b.Direction != Read && b.Direction != Write:
		return fmt.Errorf("unknown brw direction %d", b.Direction)
	case b.Check < CheckNone || b.Check > CheckFull:
		return fmt.Errorf("unknown brw check %d", b.Check)
	case b.Length == 0 || b.Length > MTU || b.Length%8 != 0:
		return fmt.Errorf("size %d is not a multiple of 8 from 8 bytes to 1 MiB", b.Length)
	}
	return nil
}

// ScreenSelftest refuses a PUT that would reach an assertion in a stock node's
// selftest module. Anything that the module would ignore passes.
func ScreenSelftest(portal uint32, payload []byte) error {
	forSelftest := portal == TestPortal || portal == ControlPortal
	if !forSelftest || len(payload) != SelftestSize {
		return nil
	}
	var m Selftest
	if notSelftest := m.Parse((*[SelftestSize]byte)(payload)) != nil; notSelftest || m.IsReply {
		return nil
	}
	if err := m.screen(); err != nil {
		return fmt.Errorf("refusing a selftest request that can crash a Lustre node: %w", err)
	}
	return nil
}

func (m *Selftest) screen() error {
	inBytes := m.Features&FeatureBulkBytes != 0
	switch {
	case m.Service == ServiceBRW:
		if m.Features&^FeatureBulkBytes != 0 {
			return fmt.Errorf("unknown features %#x", m.Features)
		}
		if !inBytes && m.BRW.Length%largestPage != 0 {
			return errors.New("a legacy brw length must be whole pages, of any size")
		}
		return m.BRW.Validate()
	case m.Service != ServiceAddTest || !m.Test.Client:
		return nil
	case m.Test.Destinations > MaxDestinations:
		return fmt.Errorf("%d destinations for one client, above %d", m.Test.Destinations, MaxDestinations)
	case m.Test.Service != ServiceBRW:
		return nil
	case !inBytes:
		return errors.New("a legacy brw test, whose length depends on the client's page size")
	case m.BRW.Offset != 0:
		return errors.New("a brw test with a buffer offset")
	}
	return m.BRW.Validate()
}
