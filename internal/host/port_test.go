package host

import (
	"testing"
	"testing/fstest"
)

func TestAnAdaptersLossesAreReadWhereItCountsThem(t *testing.T) {
	class := fstest.MapFS{}
	for file, text := range map[string]string{
		"infiniband/rxe0/ports/1/gid_attrs/ndevs/1": "eth0", "infiniband/rxe0/ports/1/hw_counters/sent_pkts": "900",
		"infiniband/rxe0/ports/1/hw_counters/rcvd_seq_err": "3", "infiniband/rxe0/ports/1/hw_counters/retry_rnr_err": "50",
		"net/ib1/dev_port": "1", "net/ib1/device/infiniband/mlx5_0/ports/2/hw_counters/packet_seq_err": "1",
		"net/ib1/device/infiniband/mlx5_0/ports/2/counters/port_rcv_errors": "4", "net/ib1/device/infiniband/mlx5_0/ports/2/counters/port_xmit_packets": "70",
		"net/ib2/device/infiniband/hfi1_0/ports/1/counters/port_xmit_packets": "70",
	} {
		class[file] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	for name, want := range map[string][2]uint64{"eth0": {900, 3}, "ib1": {70, 5}, "ib2": {}, "eth9": {}} {
		if packets, losses := adapterCounts(class, name); [2]uint64{packets, losses} != want {
			t.Errorf("%s has %d packets and %d losses, want %v", name, packets, losses, want)
		}
	}
}
