package metrics

import lnet "github.com/lnetd/lnetd"

// These follow Whamcloud's lustrefs-exporter, which has counts for each NID and bytes for the node.
var (
	lustreSendCount    = counter("lustre_send_count_total", "Messages that a local interface sent.", "nid")
	lustreReceiveCount = counter("lustre_receive_count_total", "Messages that a local interface received.", "nid")
	lustreDropCount    = counter("lustre_drop_count_total", "Messages that a local interface dropped.", "nid")
	lustreHealth       = gauge("lustre_health_value", "The health of a local interface, from 0 to 1000.", "nid")
	lustreSendBytes    = counter("lustre_send_bytes_total", "Payload bytes that the node sent.")
	lustreReceiveBytes = counter("lustre_receive_bytes_total", "Payload bytes that the node received.")
	lustreDropBytes    = counter("lustre_drop_bytes_total", "Payload bytes that the node dropped.")
)

func collectLustreNames(out samples, node lnet.Traffic, interfaces []lnet.InterfaceInfo) {
	for _, i := range interfaces {
		id := i.NID.String()
		emit(out, lustreSendCount, i.Traffic.Sent.Total(), id)
		emit(out, lustreReceiveCount, i.Traffic.Received.Total(), id)
		emit(out, lustreDropCount, i.Traffic.Dropped.Total(), id)
		emit(out, lustreHealth, i.Health.Value, id)
	}
	emit(out, lustreSendBytes, node.SentBytes)
	emit(out, lustreReceiveBytes, node.ReceivedBytes)
	emit(out, lustreDropBytes, node.DroppedBytes)
}
