// Preloaded, it makes the installed MPI pose as another. STAND_IN_MPI says which:
//
//   aware     CUDA-aware. As in UCX, a GPU's memory needs that GPU's context until MPI_Finalize has ended
//   mistaken  Says that it is CUDA-aware, and crashes on a GPU address
//   aborting  Aborts when it is asked whether it is CUDA-aware
//   cray      Cray MPICH, which aborts likewise. It takes GPU addresses
//
// Rank 1 stops itself, as by SIGSTOP, in the function that STAND_IN_STOP_IN names.
#include "gpu.h"
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

static long gpu_posts;
static void* context_in_use;

static void require_context(const char* function) {
  void* current = NULL;
  int (*get_current)(void**) = driver("cuCtxGetCurrent"), (*get_device)(int*) = driver("cuCtxGetDevice"), device;
  if (context_in_use && (get_current(&current) || current != context_in_use || get_device(&device))) {
    fprintf(stderr, "stand-in: %s without the context of the GPU memory that MPI was given\n", function);
    _exit(9);
  }
}

static void post(const char* function, const void* address) {
  void* context = gpu_context_of(address);
  if (!context) return;
  if (is_set_to("STAND_IN_MPI", "mistaken")) raise(SIGKILL);
  gpu_posts++, context_in_use = context;
  require_context(function);
}

static void stop_if_asked(const char* function) {
  int rank;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1 && is_set_to("STAND_IN_STOP_IN", function)) raise(SIGSTOP);
}

int MPI_Iallgather(const void* from, int sent, MPI_Datatype sent_type, void* to, int count, MPI_Datatype type,
                   MPI_Comm comm, MPI_Request* request) {
  stop_if_asked(__func__);
  return PMPI_Iallgather(from, sent, sent_type, to, count, type, comm, request);
}

int MPI_Isend(const void* from, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request) {
  post(__func__, from);
  return PMPI_Isend(from, count, type, peer, tag, comm, request);
}

int MPI_Irecv(void* to, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request) {
  stop_if_asked(__func__);
  post(__func__, to);
  return PMPI_Irecv(to, count, type, peer, tag, comm, request);
}

int MPI_Test(MPI_Request* request, int* complete, MPI_Status* status) {
  require_context(__func__);
  return PMPI_Test(request, complete, status);
}

int MPI_Finalize(void) {
  require_context(__func__);
  fprintf(stderr, "stand-in: MPI was given %s\n", gpu_posts ? "GPU addresses" : "host addresses only");
  return PMPI_Finalize();
}

int MPIX_Query_cuda_support(void) {
  if (is_set_to("STAND_IN_MPI", "aborting") || is_set_to("STAND_IN_MPI", "cray")) _exit(9);
  return 1;
}

int MPI_Get_library_version(char* text, int* length) {
  if (!is_set_to("STAND_IN_MPI", "cray")) return PMPI_Get_library_version(text, length);
  *length = sprintf(text, "MPI VERSION    : CRAY MPICH version 8.1.28.2 (ANL base 3.4a2)\n");
  return MPI_SUCCESS;
}
