/* Calls a softmax that export.py compiled. That file has the commands. */
#include <stdio.h>

#include "softmax.h"

enum { ROWS = 1024, COLUMNS = 512 };
static float x[ROWS * COLUMNS], y[ROWS * COLUMNS];

int main(void) {
    for (int i = 0; i < ROWS * COLUMNS; i++) x[i] = (float)(i % 7);

    int32_t status = softmax_run(x, y, ROWS);
    if (status != 0) {
        fprintf(stderr, "softmax: %s\n", softmax_error(status));
        return 1;
    }

    double total = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++) total += y[i];
    printf("%d rows add up to %.2f\n", ROWS, total);
    return 0;
}
