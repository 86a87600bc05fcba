// Preloaded, it stands for libibverbs and for InfiniBand adapters of one port, which read between the
// processes of this machine. The adapters are those of the sysfs tree at STAND_IN_SYSFS.
//
// STAND_IN_GPU_READS is `zeros` or `errors` for a machine whose PCIe setup keeps a NIC from GPU memory that
// it could register. STAND_IN_CUT_OFF_GPU limits that to the GPU with this ordinal.
#include "gpu.h"
#include <dirent.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>
#undef ibv_query_port
#undef ibv_reg_mr

enum { DEPTH = 256, FULL_MEMBER = 0x8000, LARGEST_READ_IN_A_COMPLETION = 64 };
// A registration's key says what kind of memory it has.
enum { HOST = 1, GPU, CUT_OFF_GPU };

struct completions {
  struct ibv_cq queue;
  struct ibv_wc waiting[DEPTH];
  int count;
};
struct pair {
  struct ibv_qp pair;
  int signals_all;
  unsigned partition;
  pid_t peer;
};

static unsigned port_number(struct ibv_context* context, const char* file, int index) {
  char path[512];
  snprintf(path, sizeof path, index < 0 ? "%s/ports/1/%s" : "%s/ports/1/%s/%d", context->device->ibdev_path, file, index);
  FILE* stream = fopen(path, "r");
  int number = 0;
  if (stream) fscanf(stream, "%i", &number), fclose(stream);
  return number;
}

static int post_send(struct ibv_qp* qp, struct ibv_send_wr* request, struct ibv_send_wr** refused) {
  struct pair* pair = (struct pair*)qp;
  struct completions* completions = (struct completions*)qp->send_cq;
  for (; request; request = request->next) {
    struct ibv_sge to = *request->sg_list;
    struct iovec local = {(void*)to.addr, to.length}, remote = {(void*)request->wr.rdma.remote_addr, to.length};
    // As mlx5 does, whose library then copies the bytes with the processor.
    if (pair->signals_all && to.lkey != HOST && to.length <= LARGEST_READ_IN_A_COMPLETION) raise(SIGKILL);
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    if (!(pair->partition & FULL_MEMBER)) {
      status = IBV_WC_RETRY_EXC_ERR;
    } else if (to.lkey == CUT_OFF_GPU || request->wr.rdma.rkey == CUT_OFF_GPU) {
      if (is_set_to("STAND_IN_GPU_READS", "errors")) status = IBV_WC_LOC_PROT_ERR;
    } else if (process_vm_readv(pair->peer, &local, 1, &remote, 1, 0) != to.length) {
      status = IBV_WC_REM_ACCESS_ERR;
    }
    if (status || pair->signals_all || request->send_flags & IBV_SEND_SIGNALED)
      completions->waiting[completions->count++] = (struct ibv_wc){.wr_id = request->wr_id, .status = status};
  }
  return 0;
}

static int poll_cq(struct ibv_cq* queue, int room, struct ibv_wc* out) {
  struct completions* completions = (struct completions*)queue;
  int count = completions->count < room ? completions->count : room;
  memcpy(out, completions->waiting, count * sizeof *out);
  memmove(completions->waiting, completions->waiting + count, (completions->count -= count) * sizeof *out);
  return count;
}

struct ibv_device** ibv_get_device_list(int* count) {
  char folder[200];
  snprintf(folder, sizeof folder, "%s/class/infiniband", getenv("STAND_IN_SYSFS"));
  struct ibv_device** list = calloc(64, sizeof *list);
  DIR* entries = opendir(folder);
  int found = 0;
  for (struct dirent* entry; (entry = readdir(entries));) {
    if (entry->d_name[0] == '.') continue;
    struct ibv_device* device = list[found++] = calloc(1, sizeof *device);
    snprintf(device->name, sizeof device->name, "%.32s", entry->d_name);
    snprintf(device->ibdev_path, sizeof device->ibdev_path, "%s/%.32s", folder, entry->d_name);
  }
  closedir(entries);
  if (count) *count = found;
  return list;
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  // The other ranks are not this one's ancestors.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  struct ibv_context* context = calloc(1, sizeof *context);
  context->device = device, context->ops.post_send = post_send, context->ops.poll_cq = poll_cq;
  return context;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* limits) {
  *limits = (struct ibv_device_attr){.phys_port_cnt = 1, .max_qp_wr = DEPTH, .max_cqe = DEPTH};
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* out) {
  struct ibv_port_attr* attributes = (struct ibv_port_attr*)out;
  attributes->state = port_number(context, "state", -1);
  attributes->gid_tbl_len = 1, attributes->pkey_tbl_len = 8, attributes->max_msg_sz = 1 << 30;
  attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int ibv_query_gid(struct ibv_context* context, uint8_t port, int index, union ibv_gid* gid) {
  return memset(gid, 1, sizeof *gid), 0;
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* key) {
  return *key = htobe16(port_number(context, "pkeys", index)), 0;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  struct ibv_pd* domain = calloc(1, sizeof *domain);
  return domain->context = context, domain;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* address, size_t length, uint64_t iova, unsigned access) {
  enum { DEVICE_ORDINAL = 9 };
  int kind = gpu_context_of(address) ? GPU : HOST, ordinal = 0;
  if (kind == GPU && getenv("STAND_IN_GPU_READS")) {
    ((int (*)(int*, int, void*))driver("cuPointerGetAttribute"))(&ordinal, DEVICE_ORDINAL, address);
    if (!getenv("STAND_IN_CUT_OFF_GPU") || atoi(getenv("STAND_IN_CUT_OFF_GPU")) == ordinal) kind = CUT_OFF_GPU;
  }
  fprintf(stderr, "stand-in: registered %s memory with %s ordering\n", kind == HOST ? "host" : "GPU",
          access & IBV_ACCESS_RELAXED_ORDERING ? "relaxed" : "strict");
  struct ibv_mr* region = calloc(1, sizeof *region);
  return region->lkey = region->rkey = kind, region;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(domain, address, length, (uintptr_t)address, access);
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int depth, void* cookie, struct ibv_comp_channel* channel, int vector) {
  struct completions* completions = calloc(1, sizeof *completions);
  return completions->queue.context = context, &completions->queue;
}

// A queue pair's number is its process's, which is all that a reader needs.
struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* wanted) {
  struct pair* pair = calloc(1, sizeof *pair);
  pair->pair.context = domain->context, pair->pair.send_cq = wanted->send_cq, pair->pair.qp_num = getpid();
  return pair->signals_all = wanted->sq_sig_all, &pair->pair;
}

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attributes, int fields) {
  struct pair* pair = (struct pair*)qp;
  struct ibv_ah_attr* route = &attributes->ah_attr;
  if (fields & IBV_QP_PKEY_INDEX) pair->partition = port_number(qp->context, "pkeys", attributes->pkey_index);
  if (fields & IBV_QP_DEST_QPN) pair->peer = attributes->dest_qp_num;
  if (fields & IBV_QP_AV)
    fprintf(stderr, "stand-in: connected in partition %#x, service level %d, traffic class %d\n", pair->partition,
            route->sl, route->is_global ? route->grh.traffic_class : 0);
  return 0;
}

void ibv_free_device_list(struct ibv_device** list) { free(list); }
int ibv_close_device(struct ibv_context* context) { return free(context), 0; }
int ibv_dealloc_pd(struct ibv_pd* domain) { return free(domain), 0; }
int ibv_dereg_mr(struct ibv_mr* region) { return free(region), 0; }
int ibv_destroy_cq(struct ibv_cq* queue) { return free(queue), 0; }
int ibv_destroy_qp(struct ibv_qp* qp) { return free(qp), 0; }
