// An NVRTC that gets one shape of the strips wrong: it negates the cells around the grid. The library that it is linked to does the rest.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int nvrtcCreateProgram(void* program, const char* source, const char* name, int count, void* texts, void* names) {
  int (*real)(void*, const char*, const char*, int, void*, void*) = dlsym(RTLD_NEXT, "nvrtcCreateProgram");
  char* changed = strdup(source);
  if (strstr(changed, "LOADS_AHEAD = 6;")) memcpy(strstr(changed, "cell = row[c]"), "cell =-row[c]", 13);
  int result = real(program, changed, name, count, texts, names);
  free(changed);
  return result;
}
