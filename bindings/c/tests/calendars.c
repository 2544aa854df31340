// Quotas for a month. It takes the path of a file that is not there yet.

#include "common.h"

#include <unistd.h>

// A month that ended during a test would refill its key, so this waits for one that is about to end.
static void keep_clear_of_the_months_end(const char *quota) {
    ratecell_limiter *limiter = ratecell_new(quota, NULL, 10);
    ratecell_decision budget;
    assert(ratecell_check_u64(limiter, 0, 1, &budget) == RATECELL_ALLOWED);
    if (budget.reset_after_ns < 60 * SECOND) sleep_ns(budget.reset_after_ns + SECOND);
    ratecell_free(limiter);
}

static void spend_a_month(const ratecell_limiter *limiter, uint64_t hours_east) {
    ratecell_decision budget;
    assert(ratecell_check(limiter, "acme", 4, 100, NULL) == RATECELL_ALLOWED);
    assert(ratecell_check(limiter, "acme", 4, 1, &budget) == RATECELL_LIMITED);
    // Half an hour more, so that the time between the two clocks' readings does not matter.
    uint64_t refill = now_ns(CLOCK_REALTIME) + budget.retry_after_ns + HOUR / 2;
    time_t local = (time_t)((refill + hours_east * HOUR) / SECOND);
    assert(gmtime(&local)->tm_mday == 1 && gmtime(&local)->tm_hour == 0);
}

static void a_month_refills_at_its_zones_midnight(const char *quota, uint64_t hours_east) {
    keep_clear_of_the_months_end(quota);
    ratecell_limiter *limiter = ratecell_new(quota, NULL, 10);
    spend_a_month(limiter, hours_east);
    ratecell_free(limiter);
}

static void a_file_keeps_its_month_and_zone(const char *path, const char *quota, uint64_t hours_east) {
    keep_clear_of_the_months_end(quota);
    ratecell_limiter *maker = ratecell_map(path, quota, NULL, 10), *joiner = ratecell_open(path);
    spend_a_month(joiner, hours_east);
    assert(remaining(maker, "acme") == 0);
    ratecell_free(maker);
    ratecell_free(joiner);
    assert(unlink(path) == 0);
}

static void a_bad_calendar_is_an_error(void) {
    FAILS(ratecell_new("100/month in Mars/Olympus", NULL, 10), NULL, "not a time zone");
    FAILS(ratecell_new("100/month", "gcra", 10), NULL, "fixed-window");
}

int main(int argc, char **argv) {
    assert(argc == 2);
    a_month_refills_at_its_zones_midnight("100/month", 0);
    a_month_refills_at_its_zones_midnight("100/month in Asia/Tokyo", 9);
    a_file_keeps_its_month_and_zone(argv[1], "100/month", 0);
    a_file_keeps_its_month_and_zone(argv[1], "100/month in Asia/Tokyo", 9);
    a_bad_calendar_is_an_error();
    return 0;
}
