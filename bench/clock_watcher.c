// Watches the clock, and writes a byte for each 100 microseconds that interrupts take from it.
#include <time.h>
#include <unistd.h>

// A longer gap is another task's turn, such as the profiler's, whose CPU time is counted apart.
enum { SHORTEST_GAP = 1000, LONGEST_GAP = 100000, UNIT = 100000 };

static long nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(void) {
    for (long taken = 0, last = nanoseconds();;) {
        long now = nanoseconds();
        long gap = now - last;
        last = now;
        taken += gap > SHORTEST_GAP && gap < LONGEST_GAP ? gap : 0;
        if (taken >= UNIT) {
            if (write(STDOUT_FILENO, ".", 1) != 1) {
                return 1;
            }
            taken -= UNIT;
            last = nanoseconds();
        }
    }
}
