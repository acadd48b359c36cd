/* Spins 32 frames deep, in code without frame pointers: a walk whose rules are all warm.
 * It writes one byte to standard output for each unit of work. */
#include <unistd.h>

static volatile unsigned long sink;

__attribute__((noinline)) static long nested(int frames) {
    volatile char locals[96] = {0};
    if (frames > 1) {
        return nested(frames - 1) + locals[0];
    }
    do {
        for (unsigned long turn = 0; turn < 10000000; turn++) {
            sink += turn;
        }
    } while (write(STDOUT_FILENO, ".", 1) == 1);
    return locals[0];
}

/* _start, two frames of libc and main make it 32. */
int main(void) { return nested(28) + (int)sink == 1; }
