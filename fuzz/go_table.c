// The function table of a Go 1.20 program with one function, for the seeds of the elf target.
__attribute__((used, section(".gopclntab"))) static const struct {
    unsigned long header[9];
    char name[8];
    unsigned char frame_sizes[8];
    unsigned index[4];
    unsigned function[11];
} table = {
    {0x08010000fffffff1, 1, 0, 0, 72, 0, 0, 80, 88},
    "main.f",
    {0, 2, 4, 32, 60},
    {0, 16, 4096, 0},
    {0, 0, 0, 0, 1},
};
