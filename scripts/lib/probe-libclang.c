// Usage: probe-libclang LIBRARY
// Prints whether a libclang finds the compiler's own headers (1 or 0), then its version.
// Its file name tells neither: every version since 13 may be called libclang.so.13.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// CXString and CXUnsavedFile, since libclang's headers may not be installed.
typedef struct { const void *data; unsigned flags; } String;
typedef struct { const char *name, *text; unsigned long length; } Source;

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_LAZY) : NULL;
    if (!library) return 1;
    String (*version)(void) = dlsym(library, "clang_getClangVersion");
    const char *(*text)(String) = dlsym(library, "clang_getCString");
    void *(*create_index)(int, int) = dlsym(library, "clang_createIndex");
    void *(*parse)(void *, const char *, const char **, int, Source *, unsigned, unsigned) =
        dlsym(library, "clang_parseTranslationUnit");
    unsigned (*diagnostics)(void *) = dlsym(library, "clang_getNumDiagnostics");
    if (!version || !text || !create_index || !parse || !diagnostics) return 1;

    const char *include = "#include <stddef.h>\n";
    Source source = {"probe.c", include, strlen(include)};
    void *unit = parse(create_index(0, 0), source.name, NULL, 0, &source, 1, 0);
    printf("%d %s\n", unit && !diagnostics(unit), text(version()));
    return 0;
}
