// libratecell.a links beside another Rust static library, and both work.

#include "../common.h"

#include <stdbool.h>

bool neighbour_catches_a_panic(void);

int main(void) {
    ratecell_limiter *limiter = ratecell_new("1/day", NULL, 10);
    assert(ratecell_check_u64(limiter, 7, 1, NULL) == RATECELL_ALLOWED);
    assert(neighbour_catches_a_panic());
    assert(ratecell_check_u64(limiter, 7, 1, NULL) == RATECELL_LIMITED);
    ratecell_free(limiter);
    return 0;
}
