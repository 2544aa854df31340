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
// byte. Null is an error unless the call says what it means. A key or an array of length 0 may be
// null.
typedef struct ratecell_limiter ratecell_limiter;

// Proof of a charge, good for one settlement or refund. From a quota such as "4 in flight" it is a
// permit, which counts until it is settled, refunded or freed.
//
// The caller owns it, and ends it with `ratecell_receipt_free`, whether it was settled or not. It
// may outlive its limiter, and keeps the table's memory until it is settled, refunded or freed. Any
// thread may use it, but only one at a time. In the child of a `fork`, the copy of a receipt from a
// file gives nothing back.
typedef struct ratecell_receipt ratecell_receipt;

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
//
// On a quota such as "4 in flight" it is an error, since only `ratecell_charge` takes a permit.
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

// What `ratecell_check` would answer, or whether `cost` permits are free. Nothing is spent.
enum ratecell_outcome ratecell_peek(const struct ratecell_limiter *limiter,
                                    const void *key,
                                    size_t key_length,
                                    uint64_t cost,
                                    struct ratecell_decision *details);

// As `ratecell_peek`, with an integer key.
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
// `quota` is such as "100/min", "10/s burst 50", "1000/month in Europe/Berlin" or "4 in flight".
// `algorithm` is such as "fixed-window", or null for the quota's default, which for a rate is "gcra".
// Returns null on an error; see `ratecell_last_error`.
//
// It gives permits, but no receipts for a rate or a calendar; for those, see
// `ratecell_new_adjustable`.
struct ratecell_limiter *ratecell_new(const char *quota,
                                      const char *algorithm,
                                      size_t capacity);

// As `ratecell_new`, for a limiter that gives receipts. It takes 94 bytes for each key of capacity
// in place of 40, and a key's first check is slower.
struct ratecell_limiter *ratecell_new_adjustable(const char *quota,
                                                 const char *algorithm,
                                                 size_t capacity);

// As `ratecell_new_adjustable`, in a file that is made if it is not there. Every process that names
// the path shares the table. Another quota than the file's changes it for all; another algorithm or
// capacity is an error, unless the file's is larger. For Linux and macOS.
struct ratecell_limiter *ratecell_map(const char *path,
                                      const char *quota,
                                      const char *algorithm,
                                      size_t capacity);

// Joins the table in a file, with the quota and the settings that it has. Returns null on an error.
struct ratecell_limiter *ratecell_open(const char *path);

// Frees a limiter that no thread is using any more. Its file stays, and its receipts stay good. Null
// does nothing.
void ratecell_free(struct ratecell_limiter *limiter);

// As `ratecell_check`, with a receipt. This is also the call that takes `cost` permits.
//
// `*receipt` gets a new receipt if the outcome is `RATECELL_ALLOWED`, and null otherwise. A cost of
// 0 is an estimate like any other, so it is denied while the key is overdrawn.
//
// It is an error if the limiter cannot refund: a rate or a calendar from `ratecell_new`, a
// "sliding-window-log", or a cap of `ratecell take` that `ratecell_map` joined in place of a bucket.
enum ratecell_outcome ratecell_charge(const struct ratecell_limiter *limiter,
                                      const void *key,
                                      size_t key_length,
                                      uint64_t cost,
                                      struct ratecell_receipt **receipt,
                                      struct ratecell_decision *details);

// As `ratecell_charge`, with an integer key.
enum ratecell_outcome ratecell_charge_u64(const struct ratecell_limiter *limiter,
                                          uint64_t key,
                                          uint64_t cost,
                                          struct ratecell_receipt **receipt,
                                          struct ratecell_decision *details);

// Corrects the charge to `true_cost`. A lower cost gives the difference back, as `ratecell_refund`
// does. A higher one is charged even past an empty budget. A permit goes back whole at any cost.
//
// Unless it is null, `moved` gets the units that went back, or the further units that were charged.
// Returns 0, or -1 on an error, such as a second settlement. The receipt must still be freed.
int ratecell_settle(struct ratecell_receipt *receipt, uint64_t true_cost, uint64_t *moved);

// Gives the charge back: `ratecell_settle` to a cost of 0. Nothing comes back that time has paid off
// already, nor from an earlier window.
int ratecell_refund(struct ratecell_receipt *receipt,
                    uint64_t *refunded);

// Keeps a permit of a quota such as "4 in flight lease 30s" for at least another lease. A permit that
// has lapsed is taken anew; if there is no room, the outcome is `RATECELL_LIMITED`, and the call can
// be tried again. Other receipts need no renewal, and get `RATECELL_ALLOWED`.
enum ratecell_outcome ratecell_renew(struct ratecell_receipt *receipt);

// Frees a receipt. If it was not settled, a charge stands and a permit goes back. Null does nothing.
void ratecell_receipt_free(struct ratecell_receipt *receipt);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RATECELL_H */
