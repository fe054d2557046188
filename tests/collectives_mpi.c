// MPI's side of tests/collectives-beside-mpi: LABEL allreduce|allgather BYTES...
// It measures as `wavebell bench` does: the median of five repeats, each the slower rank's mean.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPEATS = 5 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double repeat(int reduces, float *to, const float *from, int items, int ranks, int calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (int call = 0; call < calls; call++) {
        if (reduces) MPI_Allreduce(from, to, items, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        else MPI_Allgather(from, items / ranks, MPI_FLOAT, to, items / ranks, MPI_FLOAT, MPI_COMM_WORLD);
    }
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds / calls;
}

int main(int count, char **arguments) {
    int rank, ranks;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int at = 3; at < count; at++) {
        int reduces = !strcmp(arguments[2], "allreduce"), items = atoi(arguments[at]) / 4;
        float *to = calloc(items, 4), *from = malloc(4 * (size_t)items);
        for (int item = 0; item < items; item++) from[item] = item % 1021 + rank;
        repeat(reduces, to, from, items, ranks, 3);
        int calls = 1 + 0.03 / repeat(reduces, to, from, items, ranks, 3);
        double seconds[REPEATS];
        for (int number = 0; number < REPEATS; number++) seconds[number] = repeat(reduces, to, from, items, ranks, calls);
        qsort(seconds, REPEATS, sizeof *seconds, ascending);
        if (rank == 0) printf("%s %s %s %f\n", arguments[2], arguments[at], arguments[1], 1e6 * seconds[REPEATS / 2]);
        free(to);
        free(from);
    }
    return MPI_Finalize();
}
