// The shared library stays loaded after dlclose, since its thread that renews permits may be running.
// This takes the library's path.

#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>

int main(int argc, char **argv) {
    assert(argc == 2);
    void *library = dlopen(argv[1], RTLD_NOW);
    assert(library && dlclose(library) == 0);
    assert(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
    return 0;
}
