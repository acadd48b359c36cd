// Spins about 125 frames deep, on a path that is new each time, so that no two stacks are alike.
#include <unistd.h>

static volatile unsigned long sink;

static void fork_in_path(unsigned long path, int frames);

__attribute__((noipa)) static void straight(int frames) {
    if (frames > 0) {
        straight(frames - 1);
    } else {
        for (int turn = 0; turn < 20000; turn++) {
            sink += turn;
        }
    }
    sink++;
}

__attribute__((noipa)) static void left(unsigned long path, int frames) {
    fork_in_path(path, frames);
    sink++;
}

__attribute__((noipa)) static void right(unsigned long path, int frames) {
    fork_in_path(path, frames);
    sink++;
}

__attribute__((always_inline)) inline static void fork_in_path(unsigned long path, int frames) {
    if (frames == 0) {
        straight(100);
    } else {
        (path & 1 ? left : right)(path >> 1, frames - 1);
    }
}

int main(void) {
    unsigned long state = (unsigned long)getpid();
    do {
        for (int turn = 0; turn < 100; turn++) {
            state = state * 6364136223846793005UL + 1;
            fork_in_path(state >> 32, 24);
        }
    } while (write(STDOUT_FILENO, ".", 1) == 1);
    return 1;
}
