// What the tests share. Include it first.

#define _POSIX_C_SOURCE 200809L
#undef NDEBUG
#include <assert.h>
#include <ratecell.h>
#include <string.h>
#include <time.h>

#define FAILS(call, failure, words) assert((call) == (failure) && strstr(ratecell_last_error(), words))

#define SECOND UINT64_C(1000000000)
#define HOUR (3600 * SECOND)

static inline uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    assert(clock_gettime(clock, &now) == 0);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline void sleep_ns(uint64_t length) {
    struct timespec left = {(time_t)(length / SECOND), (long)(length % SECOND)};
    while (nanosleep(&left, &left) != 0) continue;
}

// The units that a key has left.
static inline uint64_t remaining(const ratecell_limiter *limiter, const char *key) {
    ratecell_decision budget;
    assert(ratecell_peek(limiter, key, strlen(key), 1, &budget) != RATECELL_ERROR);
    return budget.remaining;
}

// The receipt of a charge that must pass.
static inline ratecell_receipt *charged(const ratecell_limiter *limiter, const char *key, uint64_t cost) {
    ratecell_receipt *receipt;
    assert(ratecell_charge(limiter, key, strlen(key), cost, &receipt, NULL) == RATECELL_ALLOWED);
    assert(receipt);
    return receipt;
}
