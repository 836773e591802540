/* ranks: 1 2 */
/* Spawning and disconnecting leaves no descriptor, mapping or child behind. */
#include "spawn.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static int descriptors(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

/* A count of the mappings would vary, since the kernel merges those that happen to adjoin. */
static int shared_kibibytes(void) {
    unsigned long total = 0, from, to;
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:") && sscanf(line, "%lx-%lx", &from, &to) == 2) total += to - from;
    fclose(maps);
    return total >> 10;
}

int main(int argc, char **argv) {
    (void)argc;
    start();
    MPI_Comm other = parent_comm();
    int pid = getpid(), parents, first[2];
    if (other != MPI_COMM_NULL) {
        MPI_Comm_remote_size(other, &parents);
        MPI_Bcast(&pid, 1, MPI_INT, MPI_ROOT, other);
        exercise_merged(other, parents + 1);
        MPI_Comm_disconnect(&other);
        return finish();
    }
    for (int round = 0; round < 8; round++) {
        other = spawn_with(argv[0], "child", 1, MPI_COMM_WORLD);
        MPI_Bcast(&pid, 1, MPI_INT, 0, other);
        exercise_merged(other, world_size + 1);
        /* Only this round's child has not ended. */
        int now[] = {descriptors(), shared_kibibytes()};
        if (round == 0) memcpy(first, now, sizeof now);
        CHECK_EQ(now[0], first[0]);
        CHECK_EQ(now[1], first[1]);
        MPI_Comm_disconnect(&other);
        while (kill(pid, 0) == 0) usleep(1000);
    }
    CHECK(wait(NULL) == -1 && errno == ECHILD);
    return finish();
}
