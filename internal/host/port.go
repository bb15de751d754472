package host

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/safchain/ethtool"

	"github.com/lnetd/lnetd/nid"
)

// Port describes the network device of a local NID. What its driver does not say is 0.
type Port struct {
	MTU, MbitPerS int
	Firmware      string
	// Packets and Losses are an RDMA adapter's counts since its start: of what it has sent, and of the signs of a lost packet.
	Packets, Losses uint64
}

// PortOf returns nothing for a NID whose address this host lacks.
func PortOf(id nid.NID) (p Port) {
	address, err := Find("", id.Addr())
	if err != nil {
		return p
	}
	name := address.Interface
	p.MTU, p.MbitPerS = address.MTU, Speed(name)
	if tool, err := ethtool.NewEthtool(); err == nil {
		info, _ := tool.DriverInfo(name)
		p.Firmware = strings.TrimPrefix(info.FwVersion, "N/A")
		tool.Close()
	}
	if id.Net().Type == nid.O2IB {
		p.Packets, p.Losses = adapterCounts(os.DirFS("/sys/class"), name)
	}
	return p
}

// Speed returns that of an interface's link in Mbit/s, or 0 if its driver does not say.
func Speed(name string) int {
	speed, err := new(ethtool.EthtoolCmd).CmdGet(name)
	if err != nil || speed == math.MaxUint16 || speed == math.MaxUint32 {
		return 0
	}
	return int(speed)
}

// countersOf returns a function that sums some counters of an interface's RDMA port. isCounted is false if the driver has none of them.
func countersOf(class fs.FS, name string) func(folder string, counters ...string) (total uint64, isCounted bool) {
	dir := adapterPort(class, name)
	return func(folder string, counters ...string) (total uint64, isCounted bool) {
		for _, counter := range counters {
			if value, err := strconv.ParseUint(ReadText(class, dir, folder, counter), 10, 64); err == nil {
				total, isCounted = total+value, true
			}
		}
		return total, isCounted
	}
}

// AdapterGaps counts the packets of an interface's RDMA port in both directions, and the gaps in their sequence.
// A gap shows a loss between two live nodes, whereas a timeout may only show a dead peer. root is the root directory.
func AdapterGaps(root fs.FS, name string) (packets, gaps uint64) {
	class, _ := fs.Sub(root, "sys/class") // the path is valid
	sum := countersOf(class, name)
	gaps, isCounted := sum("hw_counters", "packet_seq_err", "out_of_sequence", "seq_err_naks_rcvd", "oos_drop_count", "rcvd_seq_err", "out_of_seq_request")
	if !isCounted {
		return 0, 0
	}
	if packets, isCounted = sum("hw_counters", "sent_pkts", "rcvd_pkts", "tx_pkts", "rx_pkts"); !isCounted {
		packets, _ = sum("counters", "port_xmit_packets", "port_rcv_packets")
	}
	return packets, gaps
}

// adapterCounts returns no packets unless the driver counts retransmissions: mlx5, bnxt_re and rxe do, under these names.
func adapterCounts(class fs.FS, name string) (packets, losses uint64) {
	sum := countersOf(class, name)
	losses, isCounted := sum("hw_counters", "packet_seq_err", "local_ack_timeout_err", "seq_err_naks_rcvd", "to_retransmits", "rcvd_seq_err", "completer_retry_err")
	if !isCounted {
		return 0, 0
	}
	damaged, _ := sum("counters", "port_rcv_errors")
	if packets, isCounted = sum("hw_counters", "sent_pkts", "tx_pkts"); !isCounted {
		packets, _ = sum("counters", "port_xmit_packets")
	}
	return packets, losses + damaged
}

// adapterPort returns the folder of an interface's RDMA port. On RoCE the port names its interfaces, and on InfiniBand the interface its port.
func adapterPort(class fs.FS, name string) string {
	entries, _ := fs.Glob(class, "infiniband/*/ports/*/gid_attrs/ndevs/[0-9]")
	for _, entry := range entries {
		if ReadText(class, entry) == name {
			return path.Join(entry, "../../..")
		}
	}
	number, _ := strconv.Atoi(ReadText(class, "net", name, "dev_port"))
	ports, _ := fs.Glob(class, path.Join("net", name, "device/infiniband/*/ports", strconv.Itoa(number+1)))
	return strings.Join(ports, "")
}

// ReadText reads a file of /proc or /sys without its line feed. It returns nothing for one that cannot be read.
func ReadText(root fs.FS, elements ...string) string {
	text, _ := fs.ReadFile(root, path.Join(elements...))
	return strings.TrimSpace(string(text))
}
