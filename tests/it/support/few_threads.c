// Preloaded into a program, it lets THREADS_ALLOWED threads start and refuses all later ones, as a full system does.
// The real limits do not serve a test: `ulimit -u` spares root and counts other processes, and `ulimit -v` depends on
// the size of the build.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_int asked;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    if (atomic_fetch_add(&asked, 1) >= atoi(getenv("THREADS_ALLOWED"))) {
        return EAGAIN;
    }
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    return real(thread, attributes, start, argument);
}
