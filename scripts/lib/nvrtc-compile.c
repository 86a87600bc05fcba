// Usage: nvrtc-compile OPTION... <SOURCE >CUBIN
// NVRTC has no command of its own. This is one, for scripts/kernel-report. The log goes to standard error.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, const char** words) {
  char* source = NULL;
  size_t size = 0;
  nvrtcProgram program;
  if (getdelim(&source, &size, '\0', stdin) < 0 || nvrtcCreateProgram(&program, source, "source", 0, NULL, NULL)) return 1;
  nvrtcResult rejected = nvrtcCompileProgram(program, count - 1, words + 1);

  char* log;
  if (nvrtcGetProgramLogSize(program, &size) || !(log = malloc(size)) || nvrtcGetProgramLog(program, log)) return 1;
  fputs(log, stderr);

  char* cubin;
  if (rejected || nvrtcGetCUBINSize(program, &size) || !(cubin = malloc(size)) || nvrtcGetCUBIN(program, cubin)) return 1;
  return fwrite(cubin, 1, size, stdout) != size || fflush(stdout);
}
