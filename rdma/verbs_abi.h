// The parts of libibverbs' binary interface that we use, declared here so that
// building needs no RDMA headers. A test compares them with the installed ones.
// Structures that the library allocates stop at the last field that we read.
#include <stddef.h>
#include <stdint.h>

struct v_sge { uint64_t addr; uint32_t length, lkey; };

struct v_mr { void *context, *pd, *addr; size_t length; uint32_t handle, lkey, rkey; };

struct v_mw { void *context, *pd; uint32_t rkey; };

struct v_send_wr {
	uint64_t wr_id;
	struct v_send_wr *next;
	struct v_sge *sg_list;
	int num_sge, opcode;
	unsigned send_flags;
	uint32_t invalidate_rkey;
	uint64_t remote_addr;
	uint32_t rkey, unused[7];
	struct v_mw *mw;
	uint32_t mw_rkey;
	struct v_mr *mw_mr;
	uint64_t mw_addr, mw_length;
	unsigned mw_access;
};

struct v_recv_wr { uint64_t wr_id; struct v_recv_wr *next; struct v_sge *sg_list; int num_sge; };

struct v_wc { uint64_t wr_id; uint32_t status, opcode, vendor_err, byte_len, unused0, qp_num, unused1[4]; };

struct v_context {
	void *device, *unused0[7];
	struct v_mw *(*alloc_mw)(void *pd, int type);
	void *unused1;
	int (*dealloc_mw)(struct v_mw *);
	void *unused2;
	int (*poll_cq)(void *cq, int n, struct v_wc *);
	int (*req_notify_cq)(void *cq, int solicited_only);
	void *unused3[7];
	int (*post_srq_recv)(void *srq, struct v_recv_wr *, struct v_recv_wr **bad);
	void *unused4[4];
	int (*post_send)(void *qp, struct v_send_wr *, struct v_send_wr **bad);
	int (*post_recv)(void *qp, struct v_recv_wr *, struct v_recv_wr **bad);
	void *unused5[5];
	int cmd_fd, async_fd, num_comp_vectors;
};

struct v_device { void *unused[2]; int node_type, transport_type; };

struct v_async_event { void *element; int event_type; };

// Protection domains, queues and windows all begin like this.
struct v_object { struct v_context *context; };

struct v_channel { struct v_context *context; int fd; };

struct v_qp { struct v_context *context; void *unused[5]; uint32_t handle, qp_num; };

struct v_qp_init_attr {
	void *qp_context, *send_cq, *recv_cq, *srq;
	uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
	int qp_type, sq_sig_all;
};

struct v_srq_init_attr { void *srq_context; uint32_t max_wr, max_sge, srq_limit; };

struct v_qp_attr { uint32_t qp_state, unused0; uint64_t unused1[15]; uint8_t min_rnr_timer, unused3[15]; };

struct v_device_attr {
	uint64_t unused0[12];
	uint32_t vendor_id, vendor_part_id, hw_ver;
	int max_qp, max_qp_wr;
	unsigned device_cap_flags;
	int max_sge, max_sge_rd, max_cq, max_cqe, unused1[24];
};

enum {
	V_WR_SEND = 2, V_WR_BIND_MW = 8, V_WR_LOCAL_INV = 7,
	V_SEND_SIGNALED = 2, V_SEND_INLINE = 8,
	V_ACCESS_REMOTE_WRITE = 2, V_ACCESS_RELAXED_ORDERING = 1 << 20,
	V_QPT_RC = 2, V_QPS_RESET = 0, V_QPS_ERR = 6, V_QP_STATE = 1,
	V_MW_TYPE_2 = 2, V_TRANSPORT_IWARP = 1,
	V_EVENT_QP_FATAL = 1, V_EVENT_PATH_MIG_ERR = 7, V_EVENT_QP_LAST_WQE_REACHED = 16,
};
