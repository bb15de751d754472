package kernel

import (
	"time"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
)

// Lustre 2.16 and later begin and end the console's session only through netlink.
const (
	sessionCommand = 1
	// A request has a list, in which each key is followed by its value.
	listAttribute, textAttribute, numberAttribute = 1, 5, 6
)

// beginByNetlink returns the session's key, which the kernel takes from the request's sender.
// If there is a session already, this fails and also ends that one, so the caller must have looked.
func beginByNetlink() (key uint32, err error) {
	list := netlink.NewAttributeEncoder()
	list.Nested(listAttribute, func(e *netlink.AttributeEncoder) error {
		e.String(textAttribute, "name")
		e.String(textAttribute, SessionName)
		e.String(textAttribute, "timeout")
		e.Int64(numberAttribute, int64(consoleTimeout/time.Second))
		return nil
	})
	data, err := list.Encode()
	if err != nil {
		return 0, err
	}
	return sendSessionCommand(netlink.Create, data)
}

func sendSessionCommand(flags netlink.HeaderFlags, data []byte) (sender uint32, err error) {
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }() // it holds no data
	family, err := conn.GetFamily("lnet_selftest")
	if err != nil {
		return 0, err
	}
	err = withoutSignals(func() error { // the kernel does the work within the send
		message := genetlink.Message{Header: genetlink.Header{Command: sessionCommand, Version: featureBulkBytes}, Data: data}
		sent, err := conn.Send(message, family.ID, netlink.Request|netlink.Acknowledge|flags)
		sender = sent.Header.PID
		return err
	})
	if err == nil {
		_, _, err = conn.Receive()
	}
	return sender, err
}
