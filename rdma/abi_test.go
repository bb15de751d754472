package rdma

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"
)

// TestLayoutsMatchTheInstalledHeaders has the C compiler compare our own declarations with the real ones.
func TestLayoutsMatchTheInstalledHeaders(t *testing.T) {
	if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs the headers of libibverbs-dev: run 'make packages'")
	}
	var source strings.Builder
	source.WriteString("#include <infiniband/verbs.h>\n#include <rdma/rdma_user_cm.h>\n#include \"verbs_abi.h\"\n")
	equal := func(a, b string) { fmt.Fprintf(&source, "_Static_assert((long)(%s) == (long)(%s), %q);\n", a, b, b) }
	// Each field is ours, or ours=theirs. A leading "*" means that we allocate it, so the size must agree too.
	for pair, fields := range map[string]string{
		"*v_sge ibv_sge": "addr length lkey", "v_mr ibv_mr": "lkey rkey", "v_mw ibv_mw": "context rkey",
		"*v_send_wr ibv_send_wr": "wr_id next sg_list num_sge opcode send_flags invalidate_rkey remote_addr=wr.rdma.remote_addr rkey=wr.rdma.rkey " +
			"mw=bind_mw.mw mw_rkey=bind_mw.rkey mw_mr=bind_mw.bind_info.mr mw_addr=bind_mw.bind_info.addr " +
			"mw_length=bind_mw.bind_info.length mw_access=bind_mw.bind_info.mw_access_flags",
		"*v_recv_wr ibv_recv_wr": "wr_id next sg_list num_sge", "*v_wc ibv_wc": "wr_id status vendor_err byte_len qp_num",
		"v_device ibv_device": "transport_type", "*v_async_event ibv_async_event": "element event_type",
		"v_context ibv_context": "alloc_mw=ops.alloc_mw dealloc_mw=ops.dealloc_mw poll_cq=ops.poll_cq req_notify_cq=ops.req_notify_cq post_send=ops.post_send post_recv=ops.post_recv post_srq_recv=ops.post_srq_recv async_fd num_comp_vectors",
		"v_object ibv_pd":       "context", "v_object ibv_cq": "context", "v_channel ibv_comp_channel": "fd", "v_qp ibv_qp": "context qp_num",
		"*v_qp_init_attr ibv_qp_init_attr": "send_cq recv_cq srq qp_type max_send_wr=cap.max_send_wr max_recv_wr=cap.max_recv_wr " +
			"max_send_sge=cap.max_send_sge max_recv_sge=cap.max_recv_sge max_inline_data=cap.max_inline_data",
		"*v_qp_attr ibv_qp_attr": "qp_state min_rnr_timer", "v_object ibv_srq": "context", "*v_srq_init_attr ibv_srq_init_attr": "max_wr=attr.max_wr max_sge=attr.max_sge", "*v_device_attr ibv_device_attr": "vendor_id max_qp_wr max_cqe",
	} {
		names, whole := strings.CutPrefix(pair, "*")
		ours, theirs, _ := strings.Cut(names, " ")
		if whole {
			equal("sizeof(struct "+ours+")", "sizeof(struct "+theirs+")")
		}
		for _, field := range strings.Fields(fields) {
			own, other, renamed := strings.Cut(field, "=")
			if !renamed {
				other = own
			}
			equal(fmt.Sprintf("offsetof(struct %s, %s)", ours, own), fmt.Sprintf("offsetof(struct %s, %s)", theirs, other))
		}
	}
	for _, name := range strings.Fields("WR_SEND WR_BIND_MW WR_LOCAL_INV SEND_SIGNALED SEND_INLINE ACCESS_REMOTE_WRITE ACCESS_RELAXED_ORDERING QPT_RC QPS_RESET QPS_ERR QP_STATE MW_TYPE_2 TRANSPORT_IWARP EVENT_QP_FATAL EVENT_PATH_MIG_ERR EVENT_QP_LAST_WQE_REACHED") {
		equal("V_"+name, "IBV_"+name)
	}
	for value := range AsyncType(len(asyncTypes)) {
		equal(fmt.Sprint(uint32(value)), "IBV_EVENT_"+value.String())
	}
	for theirs, ours := range map[string]uintptr{
		"IBV_WR_RDMA_WRITE": uintptr(OpWrite), "IBV_WR_SEND": uintptr(OpSend), "IBV_WR_BIND_MW": uintptr(OpBind), "IBV_WR_LOCAL_INV": uintptr(OpInvalidate),
		"IBV_ACCESS_LOCAL_WRITE": uintptr(LocalWrite), "IBV_ACCESS_REMOTE_WRITE": uintptr(RemoteWrite), "IBV_ACCESS_MW_BIND": uintptr(WindowBind),
		"IBV_WC_WR_FLUSH_ERR": uintptr(StatusFlushed), "IBV_EVENT_COMM_EST": eventCommEst,
		"IBV_EVENT_CQ_ERR": uintptr(cqOverrun), "IBV_EVENT_QP_ACCESS_ERR": uintptr(qpAccessError), "IBV_EVENT_DEVICE_FATAL": uintptr(DeviceFatal),
		"IBV_EVENT_SRQ_ERR": uintptr(srqError), "IBV_EVENT_QP_LAST_WQE_REACHED": uintptr(LastReceive), "RDMA_OPTION_ID_TOS": optionTOS,
		"IBV_QPS_RTS": uintptr(qpReadyToSend), "RDMA_USER_CM_CMD_NOTIFY": uintptr(cmdNotify), "RDMA_USER_CM_CMD_GET_EVENT": uintptr(cmdGetEvent),
		"sizeof(struct ib_uverbs_qp_attr)":                        unsafe.Sizeof(qpAttributes{}),
		"sizeof(struct rdma_ucm_create_id)":                       unsafe.Sizeof(createIDCommand{}),
		"sizeof(struct rdma_ucm_bind_ip)":                         unsafe.Sizeof(bindCommand{}),
		"sizeof(struct rdma_ucm_resolve_ip)":                      unsafe.Sizeof(resolveAddrCommand{}),
		"sizeof(struct rdma_ucm_query_route_resp)":                unsafe.Sizeof(routeResponse{}),
		"sizeof(struct rdma_ucm_conn_param)":                      unsafe.Sizeof(connParam{}),
		"sizeof(struct rdma_ucm_reject)":                          unsafe.Sizeof(rejectCommand{}),
		"sizeof(struct rdma_ucm_set_option)":                      unsafe.Sizeof(optionCommand{}),
		"sizeof(struct rdma_ucm_event_resp)":                      unsafe.Sizeof(eventResponse{}),
		"offsetof(struct rdma_ucm_accept, ece)":                   unsafe.Sizeof(acceptCommand{}),
		"offsetof(struct rdma_ucm_event_resp, param)":             unsafe.Offsetof(eventResponse{}.param),
		"offsetof(struct rdma_ucm_conn_param, flow_control)":      unsafe.Offsetof(connParam{}.flowControl),
		"offsetof(struct rdma_ucm_query_route_resp, src_addr)":    unsafe.Offsetof(routeResponse{}.src),
		"offsetof(struct rdma_ucm_query_route_resp, ibdev_index)": unsafe.Offsetof(routeResponse{}.deviceIndex),
	} {
		equal(fmt.Sprint(ours), theirs)
	}
	compile := exec.Command("cc", "-fsyntax-only", "-I.", "-xc", "-")
	compile.Stdin = strings.NewReader(source.String())
	if out, err := compile.CombinedOutput(); err != nil {
		t.Errorf("the compiler gave %v, want every layout to match:\n%s", err, out)
	}
}
