// Five hundred processes that each work for a moment and sleep, like the workers of a pre-fork server.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROCESSES = 500, WORDS = 2000, WORD_BYTES = 16, REST_MICROSECONDS = 250000 };

static int compare(const void *left, const void *right) { return strcmp(left, right); }

int main(void) {
    static char words[WORDS][WORD_BYTES];
    for (int started = 1; started < PROCESSES && fork() > 0; started++) {
    }
    srandom(getpid());
    for (;;) {
        usleep(random() % (2 * REST_MICROSECONDS));
        for (int index = 0; index < WORDS; index++) {
            snprintf(words[index], WORD_BYTES, "%ld", random());
        }
        qsort(words, WORDS, WORD_BYTES, compare);
        if (write(STDOUT_FILENO, ".", 1) != 1) {
            return 1;
        }
    }
}
