// Charges that are settled later. It takes the path of a file that is not there yet.

#include "common.h"

#include <pthread.h>
#include <unistd.h>

// A unit takes 14 minutes to refill, so none does during a test.
static const char QUOTA[] = "100/day";

static void settling_lower_gives_the_difference_back(const ratecell_limiter *limiter) {
    ratecell_receipt *receipt = charged(limiter, "lower", 40);
    uint64_t moved;
    assert(remaining(limiter, "lower") == 60);
    assert(ratecell_settle(receipt, 10, &moved) == 0 && moved == 30);
    ratecell_receipt_free(receipt);
    assert(remaining(limiter, "lower") == 90);
}

static void settling_higher_charges_past_an_empty_budget(const ratecell_limiter *limiter) {
    ratecell_receipt *receipt = charged(limiter, "higher", 40);
    ratecell_decision budget;
    uint64_t moved;
    assert(ratecell_settle(receipt, 200, &moved) == 0 && moved == 160);
    ratecell_receipt_free(receipt);
    assert(ratecell_charge(limiter, "higher", 6, 0, &receipt, &budget) == RATECELL_LIMITED);
    assert(!receipt && budget.retry_after_ns > 23 * HOUR);
}

static void a_refund_gives_everything_back(const ratecell_limiter *limiter) {
    ratecell_receipt *receipt;
    ratecell_decision budget;
    uint64_t refunded;
    assert(ratecell_charge_u64(limiter, 7, 100, &receipt, &budget) == RATECELL_ALLOWED);
    assert(budget.limit == 100 && budget.remaining == 0);
    assert(ratecell_check_u64(limiter, 7, 1, NULL) == RATECELL_LIMITED);
    assert(ratecell_refund(receipt, &refunded) == 0 && refunded == 100);
    ratecell_receipt_free(receipt);
    assert(ratecell_check_u64(limiter, 7, 100, NULL) == RATECELL_ALLOWED);
}

static void freeing_a_receipt_keeps_its_charge(const ratecell_limiter *limiter) {
    ratecell_receipt *receipt;
    assert(ratecell_charge(limiter, NULL, 0, 40, &receipt, NULL) == RATECELL_ALLOWED);
    assert(ratecell_renew(receipt) == RATECELL_ALLOWED);
    ratecell_receipt_free(receipt);
    assert(remaining(limiter, "") == 60);
}

static void a_receipt_is_settled_only_once(const ratecell_limiter *limiter) {
    ratecell_receipt *receipt = charged(limiter, "once", 40);
    assert(ratecell_settle(receipt, 30, NULL) == 0);
    FAILS(ratecell_settle(receipt, 50, NULL), -1, "already");
    FAILS(ratecell_refund(receipt, NULL), -1, "already");
    FAILS(ratecell_renew(receipt), RATECELL_ERROR, "already");
    ratecell_receipt_free(receipt);
    assert(remaining(limiter, "once") == 70);
}

static void the_largest_cost_is_denied_or_settled(const ratecell_limiter *limiter) {
    ratecell_receipt *kept = charged(limiter, "huge", 1), *receipt = kept;
    assert(ratecell_charge(limiter, "huge", 4, UINT64_MAX, &receipt, NULL) == RATECELL_COST_TOO_LARGE);
    assert(!receipt);
    assert(ratecell_settle(kept, UINT64_MAX, NULL) == 0 && remaining(limiter, "huge") == 0);
    ratecell_receipt_free(kept);
}

static void *refund_and_free(void *receipt) {
    assert(ratecell_refund(receipt, NULL) == 0);
    ratecell_receipt_free(receipt);
    return NULL;
}

static void a_receipt_moves_to_another_thread(const ratecell_limiter *limiter) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, refund_and_free, charged(limiter, "moved", 40)) == 0);
    assert(pthread_join(thread, NULL) == 0);
    assert(remaining(limiter, "moved") == 100);
}

static void a_bad_call_spends_nothing_and_gives_no_receipt(const ratecell_limiter *limiter) {
    ratecell_receipt *kept = charged(limiter, "bad", 1), *receipt = kept;
    FAILS(ratecell_charge(NULL, "bad", 3, 1, &receipt, NULL), RATECELL_ERROR, "limiter is null");
    assert(!receipt);
    FAILS(ratecell_charge(limiter, NULL, 3, 1, &receipt, NULL), RATECELL_ERROR, "key is null");
    FAILS(ratecell_charge(limiter, "bad", 3, 1, NULL, NULL), RATECELL_ERROR, "place for the receipt");
    FAILS(ratecell_charge_u64(NULL, 1, 1, &receipt, NULL), RATECELL_ERROR, "limiter is null");
    FAILS(ratecell_charge_u64(limiter, 1, 1, NULL, NULL), RATECELL_ERROR, "place for the receipt");
    FAILS(ratecell_settle(NULL, 1, NULL), -1, "the receipt is null");
    FAILS(ratecell_refund(NULL, NULL), -1, "the receipt is null");
    FAILS(ratecell_renew(NULL), RATECELL_ERROR, "the receipt is null");
    ratecell_receipt_free(NULL);
    ratecell_receipt_free(kept);
    assert(remaining(limiter, "bad") == 99);
}

static void a_receipt_outlives_its_limiter(ratecell_limiter *limiter) {
    ratecell_receipt *receipt = charged(limiter, "last", 40);
    uint64_t refunded;
    ratecell_free(limiter);
    assert(ratecell_refund(receipt, &refunded) == 0 && refunded == 40);
    ratecell_receipt_free(receipt);
}

static void refuses_to_charge(ratecell_limiter *limiter, const char *words) {
    ratecell_receipt *receipt;
    FAILS(ratecell_charge(limiter, "ann", 3, 1, &receipt, NULL), RATECELL_ERROR, words);
    assert(!receipt && remaining(limiter, "ann") == 100);
    ratecell_free(limiter);
}

static void a_limiter_that_cannot_refund_says_why(const char *path) {
    refuses_to_charge(ratecell_new(QUOTA, NULL, 10), "ratecell_new_adjustable");
    refuses_to_charge(ratecell_new_adjustable(QUOTA, "sliding-window-log", 10), "has no refunds");
    refuses_to_charge(ratecell_map(path, QUOTA, "sliding-window-log", 10), "has no refunds");
    refuses_to_charge(ratecell_open(path), "has no refunds");
    assert(unlink(path) == 0);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    a_limiter_that_cannot_refund_says_why(argv[1]);
    ratecell_limiter *limiters[] = {ratecell_new_adjustable(QUOTA, NULL, 100),
                                    ratecell_map(argv[1], QUOTA, NULL, 100)};
    for (size_t index = 0; index < 2; index++) {
        settling_lower_gives_the_difference_back(limiters[index]);
        settling_higher_charges_past_an_empty_budget(limiters[index]);
        a_refund_gives_everything_back(limiters[index]);
        freeing_a_receipt_keeps_its_charge(limiters[index]);
        a_receipt_is_settled_only_once(limiters[index]);
        the_largest_cost_is_denied_or_settled(limiters[index]);
        a_receipt_moves_to_another_thread(limiters[index]);
        a_bad_call_spends_nothing_and_gives_no_receipt(limiters[index]);
        a_receipt_outlives_its_limiter(limiters[index]);
    }
    return 0;
}
