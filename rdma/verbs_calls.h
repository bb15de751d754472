// Thin calls into a dlopened libibverbs. Library objects cross to Go as
// integers. A result of type int is 0 or an errno, unless it says otherwise.
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include "verbs_abi.h"

typedef uintptr_t handle;

static struct {
	void **(*get_device_list)(int *);
	void (*free_device_list)(void **);
	const char *(*get_device_name)(void *);
	uint64_t (*get_device_guid)(void *);
	int (*get_device_index)(void *); // absent before rdma-core 30
	void *(*open_device)(void *);
	int (*close_device)(handle);
	int (*query_device)(handle, struct v_device_attr *);
	handle (*alloc_pd)(handle);
	int (*dealloc_pd)(handle);
	struct v_mr *(*reg_mr)(handle, uintptr_t, size_t, int);
	struct v_mr *(*reg_mr_iova2)(handle, uintptr_t, size_t, uint64_t, unsigned); // absent before rdma-core 28
	int (*dereg_mr)(handle);
	struct v_channel *(*create_comp_channel)(handle);
	int (*destroy_comp_channel)(handle);
	handle (*create_cq)(handle, int, void *, handle, int);
	int (*destroy_cq)(handle);
	int (*get_cq_event)(handle, void **, void **);
	void (*ack_cq_events)(void *, unsigned);
	int (*get_async_event)(handle, struct v_async_event *);
	void (*ack_async_event)(struct v_async_event *);
	handle (*create_srq)(handle, struct v_srq_init_attr *);
	int (*destroy_srq)(handle);
	struct v_qp *(*create_qp)(handle, struct v_qp_init_attr *);
	int (*modify_qp)(handle, struct v_qp_attr *, int);
	int (*destroy_qp)(handle);
	void (*copy_qp_attr_from_kern)(struct v_qp_attr *, void *);
} ibv;

// v_load returns NULL, or why the library cannot be used. The caller frees that.
static char *v_load(void) {
	void *lib = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!lib) return strdup(dlerror());
	ibv.get_device_index = dlsym(lib, "ibv_get_device_index");
	ibv.reg_mr_iova2 = dlsym(lib, "ibv_reg_mr_iova2");
#define NEED(name) if (!(ibv.name = dlsym(lib, "ibv_" #name))) return strdup("libibverbs lacks ibv_" #name)
	NEED(get_device_list); NEED(free_device_list); NEED(get_device_name); NEED(get_device_guid);
	NEED(open_device); NEED(close_device); NEED(query_device); NEED(alloc_pd); NEED(dealloc_pd);
	NEED(reg_mr); NEED(dereg_mr); NEED(create_comp_channel); NEED(destroy_comp_channel);
	NEED(create_cq); NEED(destroy_cq); NEED(get_cq_event); NEED(ack_cq_events); NEED(get_async_event); NEED(ack_async_event);
	NEED(create_srq); NEED(destroy_srq); NEED(create_qp); NEED(modify_qp); NEED(destroy_qp); NEED(copy_qp_attr_from_kern);
	return NULL;
}

// made is a new object, or the errno of the failure to make it.
struct made { handle h; int err; uint32_t a, b; };

static struct made failed(void) { return (struct made){.err = errno ? errno : EINVAL}; }

static struct v_context *context_of(handle h) { return ((struct v_object *)h)->context; }

static int v_is(void *device, const char *name, int index, uint64_t guid) {
	if (*name) return strcmp(ibv.get_device_name(device), name) == 0;
	int its_index = ibv.get_device_index ? ibv.get_device_index(device) : -1;
	return index >= 0 && its_index >= 0 ? its_index == index : ibv.get_device_guid(device) == guid;
}

// v_open fills in the name if it is empty. It refuses a GUID that several devices have, as virtual functions can.
static struct made v_open(int index, uint64_t guid, char *name, size_t name_size) {
	void **list = ibv.get_device_list(NULL), *device = NULL;
	if (!list) return failed();
	int matches = 0;
	for (void **d = list; *d; d++) {
		if (!v_is(*d, name, index, guid)) continue;
		device = *d;
		matches++;
	}
	struct made result = {.err = matches ? ENOTUNIQ : ENODEV};
	if (matches == 1) {
		strncpy(name, ibv.get_device_name(device), name_size - 1);
		struct v_context *context = ibv.open_device(device);
		int is_iwarp = ((struct v_device *)device)->transport_type == V_TRANSPORT_IWARP;
		result = context ? (struct made){(handle)context, 0, context->async_fd, is_iwarp} : failed();
	}
	ibv.free_device_list(list);
	return result;
}

// async is an asynchronous event. A destroy of the object that it names waits until it is acknowledged.
struct async { handle element; int type, err; uint32_t qp; };

static struct async v_take_async(handle context) {
	struct v_async_event e = {0};
	if (ibv.get_async_event(context, &e)) return (struct async){.err = failed().err};
	int type = e.event_type;
	int of_qp = (type >= V_EVENT_QP_FATAL && type <= V_EVENT_PATH_MIG_ERR) || type == V_EVENT_QP_LAST_WQE_REACHED;
	return (struct async){(handle)e.element, type, 0, of_qp ? ((struct v_qp *)e.element)->qp_num : 0};
}

static void v_ack_async(struct async a) { ibv.ack_async_event(&(struct v_async_event){(void *)a.element, a.type}); }

static int v_close(handle context) { return ibv.close_device(context) ? errno : 0; }
static int v_query(handle context, struct v_device_attr *attr) { return ibv.query_device(context, attr); }
static int v_vectors(handle context) { return ((struct v_context *)context)->num_comp_vectors; }
static int v_free_pd(handle pd) { return ibv.dealloc_pd(pd); }
static int v_deregister(handle mr) { return ibv.dereg_mr(mr); }
static int v_free_window(handle mw) { return context_of(mw)->dealloc_mw((struct v_mw *)mw); }
static int v_free_channel(handle channel) { return ibv.destroy_comp_channel(channel); }
static int v_free_cq(handle cq) { return ibv.destroy_cq(cq); }
static int v_free_srq(handle srq) { return ibv.destroy_srq(srq); }
static int v_free_qp(handle qp) { return ibv.destroy_qp(qp); }

static struct made v_new_pd(handle context) {
	handle pd = ibv.alloc_pd(context);
	return pd ? (struct made){pd} : failed();
}

// Relaxed ordering is an optional flag: a device or kernel that lacks it ignores it.
static struct made v_register(handle pd, uintptr_t addr, size_t length, int access, bool relaxed) {
	struct v_mr *mr = relaxed && ibv.reg_mr_iova2
		? ibv.reg_mr_iova2(pd, addr, length, addr, access | V_ACCESS_RELAXED_ORDERING)
		: ibv.reg_mr(pd, addr, length, access);
	return mr ? (struct made){(handle)mr, 0, mr->lkey, mr->rkey} : failed();
}

static struct made v_new_window(handle pd) {
	if (!context_of(pd)->alloc_mw) return (struct made){.err = EOPNOTSUPP};
	struct v_mw *mw = context_of(pd)->alloc_mw((void *)pd, V_MW_TYPE_2);
	return mw ? (struct made){(handle)mw, 0, mw->rkey} : failed();
}

static struct made v_new_channel(handle context) {
	struct v_channel *channel = ibv.create_comp_channel(context);
	return channel ? (struct made){(handle)channel, 0, channel->fd} : failed();
}

static struct made v_new_cq(handle context, handle channel, int entries, int vector) {
	handle cq = ibv.create_cq(context, entries, NULL, channel, vector);
	return cq ? (struct made){cq} : failed();
}

static struct made v_new_srq(handle pd, uint32_t entries) {
	handle srq = ibv.create_srq(pd, &(struct v_srq_init_attr){.max_wr = entries, .max_sge = 1});
	return srq ? (struct made){srq} : failed();
}

static struct made v_new_qp(handle pd, handle cq, handle srq, uint32_t sends, uint32_t receives, uint32_t inline_size) {
	struct v_qp_init_attr attr = {
		.send_cq = (void *)cq, .recv_cq = (void *)cq, .srq = (void *)srq, .qp_type = V_QPT_RC, .max_inline_data = inline_size,
		.max_send_wr = sends, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 1,
	};
	struct v_qp *qp = ibv.create_qp(pd, &attr);
	return qp ? (struct made){(handle)qp, 0, qp->qp_num, attr.max_inline_data} : failed();
}

// The kernel's attributes begin with their mask, and leave out the state.
static int v_modify_qp(handle qp, uint32_t state, void *from_kernel, uint8_t rnr_timer) {
	struct v_qp_attr attr = {0};
	ibv.copy_qp_attr_from_kern(&attr, from_kernel);
	attr.qp_state = state;
	attr.min_rnr_timer = rnr_timer;
	return ibv.modify_qp(qp, &attr, *(uint32_t *)from_kernel);
}

static int v_halt_qp(handle qp, uint32_t state) {
	struct v_qp_attr attr = {.qp_state = state};
	return ibv.modify_qp(qp, &attr, V_QP_STATE);
}

// The data path. These three mirror the Go types SendWR, RecvWR and Completion.
struct send { uint64_t id, addr, remote_addr; handle window, mr; uint32_t length, lkey, rkey; uint8_t op, signal; };
struct recv { uint64_t id, addr; uint32_t length, lkey; };
struct completion { uint64_t id; uint32_t status, length, qp, vendor; };

enum { BATCH = 128 };

// No call of the data path sleeps, and all take the Go type quickArgs.
struct args { handle object; void *list; int n; uint32_t option; };

static int v_call(void *function, handle object, char *list, int n, uint32_t option) {
	return ((int (*)(struct args *))function)(&(struct args){object, list, n, option});
}

int lnetd_last_byte(struct args *a) { return ((char *)a->list)[a->n - 1]; }

int lnetd_arm(struct args *a) { return context_of(a->object)->req_notify_cq((void *)a->object, 0); }

int lnetd_take_event(struct args *a) {
	void *cq, *cq_context;
	if (ibv.get_cq_event(a->object, &cq, &cq_context)) return errno;
	ibv.ack_cq_events(cq, 1);
	return 0;
}

// The option is the largest message to send inline.
int lnetd_post_send(struct args *a) {
	const struct send *list = a->list;
	int n = a->n;
	struct v_send_wr wrs[BATCH], *bad;
	struct v_sge sges[BATCH];
	for (int i = 0; i < n; i++) {
		const struct send *s = &list[i];
		struct v_send_wr *wr = &wrs[i];
		*wr = (struct v_send_wr){
			.wr_id = s->id, .next = i + 1 < n ? wr + 1 : NULL,
			.opcode = s->op, .send_flags = s->signal ? V_SEND_SIGNALED : 0,
		};
		if (s->op == V_WR_LOCAL_INV) {
			wr->invalidate_rkey = s->rkey;
		} else if (s->op == V_WR_BIND_MW) {
			wr->mw = (struct v_mw *)s->window;
			wr->mw_rkey = s->rkey;
			wr->mw_mr = (struct v_mr *)s->mr;
			wr->mw_addr = s->addr;
			wr->mw_length = s->length;
			wr->mw_access = V_ACCESS_REMOTE_WRITE;
		} else {
			sges[i] = (struct v_sge){s->addr, s->length, s->lkey};
			wr->sg_list = &sges[i];
			wr->num_sge = 1;
			wr->remote_addr = s->remote_addr;
			wr->rkey = s->rkey;
			if (s->op == V_WR_SEND && s->length <= a->option) wr->send_flags |= V_SEND_INLINE;
		}
	}
	int err = context_of(a->object)->post_send((void *)a->object, wrs, &bad);
	// The next bind names the window by its current key, and providers leave the update to us.
	for (int i = 0; i < n; i++)
		if (list[i].op == V_WR_BIND_MW) wrs[i].mw->rkey = list[i].rkey;
	return err;
}

// The option says that the queue is a shared one.
int lnetd_post_recv(struct args *a) {
	const struct recv *list = a->list;
	int n = a->n;
	struct v_recv_wr wrs[BATCH], *bad;
	struct v_sge sges[BATCH];
	for (int i = 0; i < n; i++) {
		sges[i] = (struct v_sge){list[i].addr, list[i].length, list[i].lkey};
		wrs[i] = (struct v_recv_wr){list[i].id, i + 1 < n ? &wrs[i + 1] : NULL, &sges[i], 1};
	}
	struct v_context *context = context_of(a->object);
	return (a->option ? context->post_srq_recv : context->post_recv)((void *)a->object, wrs, &bad);
}

// lnetd_poll returns the number of completions, or a negative number.
int lnetd_poll(struct args *a) {
	struct completion *into = a->list;
	struct v_wc wcs[BATCH];
	int n = context_of(a->object)->poll_cq((void *)a->object, a->n, wcs);
	for (int i = 0; i < n; i++) {
		const struct v_wc *wc = &wcs[i];
		into[i] = (struct completion){wc->wr_id, wc->status, wc->byte_len, wc->qp_num, wc->status ? wc->vendor_err : 0};
	}
	return n;
}
