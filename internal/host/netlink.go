package host

import "github.com/mdlayher/netlink"

// ask makes one netlink request.
func ask(family int, request netlink.HeaderType, flags netlink.HeaderFlags, data []byte) ([]netlink.Message, error) {
	socket, err := netlink.Dial(family, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	return socket.Execute(netlink.Message{Header: netlink.Header{Type: request, Flags: netlink.Request | flags}, Data: data})
}

func attributes(data []byte) map[uint16][]byte {
	list, _ := netlink.UnmarshalAttributes(data)
	byType := map[uint16][]byte{}
	for _, a := range list {
		byType[a.Type&^netlink.Nested] = a.Data
	}
	return byType
}
