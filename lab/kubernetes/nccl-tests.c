/* Stands in for nccl-tests up to the point where that needs a GPU. It starts as the real program
 * does, by gathering every rank's host, so it fails wherever MPI could not carry the real one.
 * The last rank then prints the hosts, its arguments and its environment. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

extern char **environ;

enum { NAME_SIZE = 256 };

int main(int argc, char **argv) {
    int rank, ranks;
    char host[NAME_SIZE] = "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char(*hosts)[NAME_SIZE] = calloc(ranks, NAME_SIZE);
    if (!hosts || gethostname(host, NAME_SIZE - 1)) return 1;
    MPI_Allgather(host, NAME_SIZE, MPI_BYTE, hosts, NAME_SIZE, MPI_BYTE, MPI_COMM_WORLD);
    if (rank == ranks - 1) {
        for (int i = 0; i < ranks; i++) printf("host %s\n", hosts[i]);
        for (int i = 0; i < argc; i++) printf("arg %s\n", argv[i]);
        for (char **set = environ; *set; set++) printf("env %s\n", *set);
    }
    return MPI_Finalize();
}
