/* ratecell: a lock-free keyed rate limiter that processes can share.
 * cbindgen writes this file from src/; `make header` brings it up to date. */

#ifndef RATECELL_H
#define RATECELL_H

#include <stddef.h>
#include <stdint.h>

// Only `RATECELL_ALLOWED` lets a request go ahead. Later versions may add other denials.
typedef enum ratecell_outcome {
  // The call was wrong, and nothing was spent; see `ratecell_last_error`.
  RATECELL_ERROR = -1,
  RATECELL_ALLOWED = 0,
  // The key has too little left.
  RATECELL_LIMITED = 1,
  // The cost is above the burst, so no wait would help.
  RATECELL_COST_TOO_LARGE = 2,
  // The key is new, and the table has no room for it.
  RATECELL_TABLE_FULL = 3,
  // The key is serving a lockout, in a file that was made with one.
  RATECELL_LOCKED_OUT = 4,
  // The table has run for its ten years, and nothing refills any more.
  RATECELL_CLOCK_OUT_OF_RANGE = 5,
} ratecell_outcome;

// A budget for each key, in a table of fixed size. Any number of threads may use one at once.
//
// In every call a pointer is null or valid for what it is said to hold, and text ends in a zero
// byte. Null is an error unless the call says what it means.
typedef struct ratecell_limiter ratecell_limiter;

// The state of a key's budget. Times are in nanoseconds from the check.
typedef struct ratecell_decision {
  // The most that can be spent at once.
  uint64_t limit;
  // The whole units left after this decision.
  uint64_t remaining;
  // When the same request would first pass: 0 if it was allowed, and `UINT64_MAX` if never.
  uint64_t retry_after_ns;
  // When the key has its whole budget again.
  uint64_t reset_after_ns;
  // How long a leaky bucket asks to hold an admitted request.
  uint64_t delay_ns;
} ratecell_decision;

// One check of a batch.
typedef struct ratecell_request {
  const void *key;
  size_t key_length;
  uint64_t cost;
} ratecell_request;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Spends `cost` units of the key's budget, or none. It takes no lock and does not allocate.
//
// The key is any bytes, and is the same key as an equal string in Rust or Python. `details` gets
// the figures unless the call is an error; pass null to spare that work.
enum ratecell_outcome ratecell_check(const struct ratecell_limiter *limiter,
                                     const void *key,
                                     size_t key_length,
                                     uint64_t cost,
                                     struct ratecell_decision *details);

// As `ratecell_check`, with a key that is the same as an equal integer in Rust or Python.
enum ratecell_outcome ratecell_check_u64(const struct ratecell_limiter *limiter,
                                         uint64_t key,
                                         uint64_t cost,
                                         struct ratecell_decision *details);

// What `ratecell_check` would answer. Nothing is spent.
enum ratecell_outcome ratecell_peek(const struct ratecell_limiter *limiter,
                                    const void *key,
                                    size_t key_length,
                                    uint64_t cost,
                                    struct ratecell_decision *details);

// What `ratecell_check_u64` would answer. Nothing is spent.
enum ratecell_outcome ratecell_peek_u64(const struct ratecell_limiter *limiter,
                                        uint64_t key,
                                        uint64_t cost,
                                        struct ratecell_decision *details);

// Checks `count` requests in order, which on a large table is faster than one by one.
//
// `outcomes` gets `count` answers, and so does `details` unless it is null. Returns 0, or -1 on an
// error, with nothing spent.
int ratecell_check_batch(const struct ratecell_limiter *limiter,
                         const struct ratecell_request *requests,
                         size_t count,
                         enum ratecell_outcome *outcomes,
                         struct ratecell_decision *details);

// As `ratecell_check_batch`, with `count` integer keys at one cost.
int ratecell_check_batch_u64(const struct ratecell_limiter *limiter,
                             const uint64_t *keys,
                             size_t count,
                             uint64_t cost,
                             enum ratecell_outcome *outcomes,
                             struct ratecell_decision *details);

// Why this thread's last failed call failed, or an empty string. Never null. The text is good
// until the thread's next failure.
const char *ratecell_last_error(void);

// A limiter in this process's memory, for up to `capacity` keys in debt at one time.
//
// `quota` is such as "100/min" or "10/s burst 50", but not "4 in flight". `algorithm` is such as
// "fixed-window", or null for "gcra". Returns null on an error; see `ratecell_last_error`.
struct ratecell_limiter *ratecell_new(const char *quota, const char *algorithm, size_t capacity);

// As `ratecell_new`, in a file that is made if it is not there. Every process that names the path
// shares the table. Another quota than the file's changes it for all; another algorithm or
// capacity is an error, unless the file's is larger. For Linux and macOS.
struct ratecell_limiter *ratecell_map(const char *path,
                                      const char *quota,
                                      const char *algorithm,
                                      size_t capacity);

// Joins the table in a file, with the quota and the settings that it has. Returns null on an error.
struct ratecell_limiter *ratecell_open(const char *path);

// Frees a limiter that no thread is using any more. Its file stays. Null does nothing.
void ratecell_free(struct ratecell_limiter *limiter);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RATECELL_H */
