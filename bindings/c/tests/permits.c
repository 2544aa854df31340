// Limits on requests in flight. It takes the path of a file that is not there yet.

#include "common.h"

static void two_of_a_hundred_pass_and_freeing_one_makes_room(const ratecell_limiter *limiter) {
    ratecell_receipt *permits[100];
    for (size_t index = 0; index < 100; index++) {
        ratecell_outcome outcome = ratecell_charge(limiter, "ann", 3, 1, &permits[index], NULL);
        assert(outcome == (index < 2 ? RATECELL_ALLOWED : RATECELL_LIMITED));
    }
    ratecell_receipt_free(permits[0]);
    permits[0] = charged(limiter, "ann", 1);
    assert(ratecell_peek(limiter, "ann", 3, 1, NULL) == RATECELL_LIMITED);
    for (size_t index = 0; index < 100; index++) ratecell_receipt_free(permits[index]);
    assert(remaining(limiter, "ann") == 2);
}

static void a_settled_permit_goes_back_whole_and_only_once(const ratecell_limiter *limiter) {
    ratecell_receipt *settled = charged(limiter, "bob", 1), *held = charged(limiter, "bob", 1);
    uint64_t moved;
    assert(ratecell_settle(settled, 50, &moved) == 0 && moved == 1);
    assert(remaining(limiter, "bob") == 1);
    ratecell_receipt_free(settled);
    assert(remaining(limiter, "bob") == 1);
    ratecell_receipt_free(held);
}

static void a_check_is_an_error_that_names_the_charge(const ratecell_limiter *limiter) {
    ratecell_request request = {"ann", 3, 1};
    uint64_t key = 7;
    ratecell_outcome outcome;
    ratecell_decision budget;
    FAILS(ratecell_check(limiter, "ann", 3, 1, NULL), RATECELL_ERROR, "use ratecell_charge");
    FAILS(ratecell_check(limiter, NULL, 0, 1, NULL), RATECELL_ERROR, "use ratecell_charge");
    FAILS(ratecell_check_u64(limiter, key, 2, &budget), RATECELL_ERROR, "use ratecell_charge");
    FAILS(ratecell_check_batch(limiter, &request, 1, &outcome, NULL), -1, "use ratecell_charge");
    FAILS(ratecell_check_batch_u64(limiter, &key, 1, 1, &outcome, NULL), -1, "use ratecell_charge");
}

static void a_permit_in_a_file_counts_for_all_and_outlives_its_limiter(const char *path) {
    ratecell_limiter *first = ratecell_open(path), *second = ratecell_open(path);
    ratecell_receipt *permit = charged(first, "eve", 2);
    ratecell_free(first);
    assert(ratecell_renew(permit) == RATECELL_ALLOWED && remaining(second, "eve") == 0);
    ratecell_receipt_free(permit);
    assert(remaining(second, "eve") == 2);
    ratecell_free(second);
}

static void a_lapsed_permit_is_renewed_once_there_is_room(void) {
    const uint64_t lease = SECOND / 10;
    ratecell_limiter *limiter = ratecell_new("1 in flight lease 100ms", NULL, 10);
    ratecell_receipt *lapsed = charged(limiter, "ann", 1);
    // A round that stalls for a lease lets the rival's permit lapse too, and proves nothing.
    for (int has_stalled = 1; has_stalled;) {
        sleep_ns(3 * lease);
        uint64_t start = now_ns(CLOCK_MONOTONIC);
        ratecell_receipt *rival = charged(limiter, "ann", 1);
        ratecell_outcome outcome = ratecell_renew(lapsed);
        has_stalled = now_ns(CLOCK_MONOTONIC) - start > lease / 2;
        assert(has_stalled || outcome == RATECELL_LIMITED);
        ratecell_receipt_free(rival);
    }
    assert(ratecell_renew(lapsed) == RATECELL_ALLOWED);
    ratecell_receipt_free(lapsed);
    ratecell_free(limiter);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    ratecell_limiter *limiters[] = {ratecell_new("2 in flight", NULL, 10),
                                    ratecell_new_adjustable("2 in flight", "in-flight", 10),
                                    ratecell_map(argv[1], "2 in flight", NULL, 10), ratecell_open(argv[1])};
    for (size_t index = 0; index < 4; index++) {
        two_of_a_hundred_pass_and_freeing_one_makes_room(limiters[index]);
        a_settled_permit_goes_back_whole_and_only_once(limiters[index]);
        a_check_is_an_error_that_names_the_charge(limiters[index]);
        ratecell_free(limiters[index]);
    }
    a_permit_in_a_file_counts_for_all_and_outlives_its_limiter(argv[1]);
    a_lapsed_permit_is_renewed_once_there_is_room();
    return 0;
}
