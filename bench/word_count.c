/* What the compiler storm compiles: prints the commonest words of standard input. */

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 1 << 14, LONGEST = 31, SHOWN = 20 };

struct entry {
    char word[LONGEST + 1];
    unsigned long count;
};

static struct entry table[SLOTS];

static size_t hash(const char *word)
{
    size_t state = 5381;
    for (; *word; word++)
        state = state * 33 ^ (unsigned char)*word;
    return state;
}

/* Returns NULL when the table is full. */
static struct entry *find(const char *word)
{
    size_t home = hash(word);
    for (size_t step = 0; step < SLOTS; step++) {
        struct entry *entry = &table[(home + step) % SLOTS];
        if (entry->count == 0)
            strcpy(entry->word, word);
        if (strcmp(entry->word, word) == 0)
            return entry;
    }
    return NULL;
}

static size_t read_word(char word[LONGEST + 1])
{
    size_t length = 0;
    int letter;
    while ((letter = getchar()) != EOF && (isalpha(letter) || length == 0)) {
        if (isalpha(letter) && length < LONGEST)
            word[length++] = (char)tolower(letter);
    }
    word[length] = '\0';
    return length;
}

static int commonest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return strcmp(a->word, b->word);
}

int main(void)
{
    char word[LONGEST + 1];
    while (read_word(word) > 0) {
        struct entry *entry = find(word);
        if (!entry) {
            fputs("too many different words\n", stderr);
            return EXIT_FAILURE;
        }
        entry->count++;
    }
    qsort(table, SLOTS, sizeof *table, commonest_first);
    for (size_t rank = 0; rank < SHOWN && table[rank].count > 0; rank++)
        printf("%8lu %s\n", table[rank].count, table[rank].word);
    return EXIT_SUCCESS;
}
