// Limiters and checks, with good and with bad arguments. It takes the path of a file that is not there
// yet.

#include "common.h"

static void bad_settings(const char *path) {
    assert(strcmp(ratecell_last_error(), "") == 0);
    FAILS(ratecell_new(NULL, NULL, 10), NULL, "quota is null");
    FAILS(ratecell_new("\xff/s", NULL, 10), NULL, "not UTF-8");
    FAILS(ratecell_new("many", NULL, 10), NULL, "many");
    FAILS(ratecell_new("1/s", "guess", 10), NULL, "not an algorithm");
    FAILS(ratecell_new("1/s", NULL, 0), NULL, "capacity");
    FAILS(ratecell_new("1/s", NULL, SIZE_MAX), NULL, "capacity");
    FAILS(ratecell_map(NULL, "1/s", NULL, 10), NULL, "path is null");
    FAILS(ratecell_map(path, NULL, NULL, 10), NULL, "quota is null");
    FAILS(ratecell_map("/no/such/\xff", "1/s", NULL, 10), NULL, "/no/such");
    FAILS(ratecell_new_adjustable(NULL, NULL, 10), NULL, "quota is null");
    FAILS(ratecell_new_adjustable("1/s", NULL, 0), NULL, "capacity");
    FAILS(ratecell_open(NULL), NULL, "path is null");
    FAILS(ratecell_open(path), NULL, "does not exist");
    ratecell_free(NULL);
}

static void bad_checks(void) {
    ratecell_limiter *limiter = ratecell_new("1/h", NULL, 10);
    ratecell_request requests[] = {{"a", 1, 1}, {NULL, 1, 1}};
    ratecell_outcome outcomes[2];
    uint64_t keys[] = {1};
    FAILS(ratecell_check(NULL, "a", 1, 1, NULL), RATECELL_ERROR, "limiter is null");
    FAILS(ratecell_check(limiter, NULL, 1, 1, NULL), RATECELL_ERROR, "key is null");
    FAILS(ratecell_check(limiter, "a", SIZE_MAX, 1, NULL), RATECELL_ERROR, "longer than memory");
    FAILS(ratecell_check_u64(NULL, 1, 1, NULL), RATECELL_ERROR, "limiter is null");
    FAILS(ratecell_peek(limiter, NULL, 1, 1, NULL), RATECELL_ERROR, "key is null");
    FAILS(ratecell_peek(NULL, "a", 1, 1, NULL), RATECELL_ERROR, "limiter is null");
    FAILS(ratecell_check_batch(limiter, requests, 2, outcomes, NULL), -1, "key is null");
    FAILS(ratecell_peek_u64(NULL, 1, 1, NULL), RATECELL_ERROR, "limiter is null");
    FAILS(ratecell_check_batch(limiter, NULL, 1, outcomes, NULL), -1, "requests is null");
    FAILS(ratecell_check_batch(limiter, requests, 1, NULL, NULL), -1, "outcomes is null");
    FAILS(ratecell_check_batch(NULL, requests, 1, outcomes, NULL), -1, "limiter is null");
    FAILS(ratecell_check_batch_u64(limiter, NULL, 1, 1, outcomes, NULL), -1, "keys is null");
    FAILS(ratecell_check_batch_u64(limiter, keys, SIZE_MAX / 8, 1, outcomes, NULL), -1, "longer");
    // None of that spent anything.
    assert(ratecell_check(limiter, "a", 1, 1, NULL) == RATECELL_ALLOWED);
    ratecell_free(limiter);
}

static void a_null_key_of_no_length_is_the_empty_key(void) {
    ratecell_limiter *limiter = ratecell_new("4/day", NULL, 10);
    ratecell_request request = {NULL, 0, 1};
    ratecell_outcome outcome;
    ratecell_decision budget;
    assert(ratecell_check(limiter, "", 0, 1, NULL) == RATECELL_ALLOWED);
    assert(ratecell_check(limiter, NULL, 0, 1, NULL) == RATECELL_ALLOWED);
    assert(ratecell_peek(limiter, NULL, 0, 1, &budget) == RATECELL_ALLOWED && budget.remaining == 2);
    assert(ratecell_check_batch(limiter, &request, 1, &outcome, &budget) == 0);
    assert(outcome == RATECELL_ALLOWED && budget.remaining == 1);
    assert(ratecell_check(limiter, NULL, 0, 2, &budget) == RATECELL_LIMITED && budget.remaining == 1);
    FAILS(ratecell_check(NULL, NULL, 0, 1, NULL), RATECELL_ERROR, "limiter is null");
    ratecell_free(limiter);
}

static void a_null_batch_of_no_length_is_empty(void) {
    ratecell_limiter *limiter = ratecell_new("1/day", NULL, 10);
    assert(ratecell_check_batch(limiter, NULL, 0, NULL, NULL) == 0);
    assert(ratecell_check_batch_u64(limiter, NULL, 0, 1, NULL, NULL) == 0);
    FAILS(ratecell_check_batch(NULL, NULL, 0, NULL, NULL), -1, "limiter is null");
    ratecell_free(limiter);
}

static void figures(void) {
    ratecell_limiter *limiter = ratecell_new("1/h burst 3", "leaky-bucket", 10);
    ratecell_decision budget;
    assert(ratecell_peek(limiter, "a\0b", 3, 1, &budget) == RATECELL_ALLOWED);
    assert(budget.limit == 3 && budget.remaining == 3 && budget.reset_after_ns == 0);
    assert(ratecell_check(limiter, "a\0b", 3, 2, &budget) == RATECELL_ALLOWED);
    assert(budget.remaining == 1 && budget.retry_after_ns == 0 && budget.delay_ns == 0);
    assert(budget.reset_after_ns == 2 * HOUR);
    assert(ratecell_check(limiter, "a\0b", 3, 2, &budget) == RATECELL_LIMITED);
    assert(budget.retry_after_ns <= HOUR && budget.retry_after_ns > HOUR - 600 * SECOND);
    assert(ratecell_check(limiter, "a\0b", 3, 1, &budget) == RATECELL_ALLOWED);
    assert(budget.delay_ns > HOUR);
    assert(ratecell_check(limiter, "a", 1, 4, &budget) == RATECELL_COST_TOO_LARGE);
    assert(budget.retry_after_ns == UINT64_MAX && budget.remaining == 3);
    assert(ratecell_check(limiter, "", 0, 3, NULL) == RATECELL_ALLOWED);
    ratecell_free(limiter);
}

static void batches(void) {
    enum { COUNT = 1000 };
    ratecell_limiter *limiter = ratecell_new("2/h", NULL, 10);
    ratecell_request requests[] = {{"a", 1, 2}, {"b", 1, 1}, {"a", 1, 1}};
    ratecell_outcome outcomes[COUNT];
    ratecell_decision details[3];
    assert(ratecell_check_batch(limiter, requests, 0, outcomes, NULL) == 0);
    assert(ratecell_check_batch(limiter, requests, 3, outcomes, details) == 0);
    assert(outcomes[0] == RATECELL_ALLOWED && outcomes[1] == RATECELL_ALLOWED);
    assert(outcomes[2] == RATECELL_LIMITED && details[1].remaining == 1);

    // A key that owes only half could be displaced, and its line's new keys would then be limited.
    assert(ratecell_check(limiter, "b", 1, 1, NULL) == RATECELL_ALLOWED);
    uint64_t keys[COUNT];
    for (size_t index = 0; index < COUNT; index++) keys[index] = index;
    assert(ratecell_check_batch_u64(limiter, keys, COUNT, 2, outcomes, NULL) == 0);
    assert(outcomes[0] == RATECELL_ALLOWED && outcomes[COUNT - 1] == RATECELL_TABLE_FULL);
    assert(ratecell_peek_u64(limiter, 0, 1, NULL) == RATECELL_LIMITED);
    ratecell_free(limiter);
}

static void a_full_table_bends(void) {
    ratecell_limiter *limiter = ratecell_new("100/day", NULL, 10);
    ratecell_decision decision;
    for (uint64_t key = 0; key < 1000; key++) {
        assert(ratecell_check_u64(limiter, key, 1, &decision) == RATECELL_ALLOWED);
    }
    assert(decision.remaining >= 49 && decision.remaining < 99);
    ratecell_free(limiter);
}

static void files(const char *path) {
    ratecell_limiter *first = ratecell_map(path, "1/h", NULL, 10), *second = ratecell_open(path);
    assert(ratecell_check_u64(first, 7, 1, NULL) == RATECELL_ALLOWED);
    ratecell_free(first);
    assert(ratecell_check_u64(second, 7, 1, NULL) == RATECELL_LIMITED);
    assert(ratecell_check(second, "7", 1, 1, NULL) == RATECELL_ALLOWED);
    ratecell_free(second);
    FAILS(ratecell_map(path, "1/h", NULL, 20), NULL, "capacity");
}

int main(int argc, char **argv) {
    assert(argc == 2);
    bad_settings(argv[1]);
    bad_checks();
    a_null_key_of_no_length_is_the_empty_key();
    a_null_batch_of_no_length_is_empty();
    figures();
    batches();
    a_full_table_bends();
    files(argv[1]);
    return 0;
}
