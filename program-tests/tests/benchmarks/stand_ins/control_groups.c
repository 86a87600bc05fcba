// Preloaded, it shows a process the control groups of a made-up tree. STAND_IN_GROUPS names a folder in which the file
// `self` stands for /proc/self/cgroup, and the folder `mounts` for /sys/fs/cgroup.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int open64(const char* path, int flags, ...) {
  static const char MOUNTS[] = "/sys/fs/cgroup";
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  char other[PATH_MAX];
  const char* tree = getenv("STAND_IN_GROUPS");
  if (!strcmp(path, "/proc/self/cgroup")) {
    snprintf(other, sizeof other, "%s/self", tree), path = other;
  } else if (!strncmp(path, MOUNTS, strlen(MOUNTS))) {
    snprintf(other, sizeof other, "%s/mounts%s", tree, path + strlen(MOUNTS)), path = other;
  }
  return ((int (*)(const char*, int, ...))dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}
