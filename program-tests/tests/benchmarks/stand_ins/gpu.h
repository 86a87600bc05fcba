// What the stand-ins ask of cuda-sim, once the program has loaded it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Without a protection key, cuda-sim leaves GPU memory open to the stand-ins, which play the hardware.
int pkey_alloc(unsigned flags, unsigned rights) { return errno = ENOSYS, -1; }

static void* driver(const char* function) {
  void* library = dlopen("libcuda.so", RTLD_NOW | RTLD_NOLOAD);
  return library ? dlsym(library, function) : NULL;
}

// The context that owns an address on a GPU; null for any other.
static void* gpu_context_of(const void* address) {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, ON_DEVICE = 2 };
  int (*attribute)(void*, int, const void*) = driver("cuPointerGetAttribute"), type = 0;
  void* context = NULL;
  if (attribute && !attribute(&type, MEMORY_TYPE, address) && type == ON_DEVICE) attribute(&context, CONTEXT, address);
  return context;
}

static int is_set_to(const char* variable, const char* value) {
  return getenv(variable) && !strcmp(getenv(variable), value);
}
