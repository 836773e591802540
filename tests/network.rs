//! What the network promises besides delivering: it is there only when needed, needs no attention, and survives strangers
//! and pauses. `programs.rs` runs the MPI programs over it.

use std::process::Command;
use tutti_tests::{Outcome, Program, expect_failure, run};

const HELPERS: &str = r#"
#define _GNU_SOURCE
#include "check.h"
#include <netinet/in.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int number;

void meet(void) { MPI_Barrier(MPI_COMM_WORLD); }
void send_to(int rank) { MPI_Send(&number, 1, MPI_INT, rank, 0, MPI_COMM_WORLD); }
void receive_from(int rank) { MPI_Recv(&number, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

/* Where this process listens. The port is 0 if it does not. */
struct sockaddr_in listening(void) {
    for (int fd = 3; fd < 100; fd++) {
        struct sockaddr_in address;
        socklen_t room = sizeof address, flag_room = sizeof(int);
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_room);
        if (listens && !getsockname(fd, (struct sockaddr *)&address, &room) && address.sin_family != AF_UNIX) return address;
    }
    return (struct sockaddr_in){0};
}
"#;

const OVER_TCP: [(&str, &str); 1] = [("TUTTI_TRANSPORT", "tcp")];

fn program(body: &str) -> Program {
    Program::from_c(&format!("{HELPERS}\nint main(void) {{ start();\n{body}\nreturn finish(); }}\n"))
}

#[test]
fn a_job_on_one_host_has_no_port_and_no_thread() {
    let program = program(
        r#"meet();
        struct stat threads;
        CHECK(!stat("/proc/self/task", &threads));
        CHECK_EQ(threads.st_nlink, 2 + 1);
        CHECK_EQ(listening().sin_port, 0);"#,
    );
    run(&mut program.on(3)).expect_success();
}

#[test]
fn no_message_waits_for_its_senders_next_call_and_a_waiting_rank_sleeps() {
    let program = program(
        r#"for (int round = 0; round < 2; round++) {
            /* The first round has yet to connect, and the second is a burst. */
            char *sign = getenv("SIGN");
            if (world_rank == 0) {
                usleep(500000);
                for (number = 0; number < 100; number++) send_to(1);
                while (unlink(sign)) usleep(1000);
            } else {
                clock_t before = clock();
                for (int i = 0; i < 100; i++) receive_from(0);
                CHECK(number == 99 && clock() - before < CLOCKS_PER_SEC / 4);
                fclose(fopen(sign, "w"));
            }
        }"#,
    );
    for transport in ["tcp", "ofi"] {
        let mut command = program.on(2);
        command.env("SIGN", program.path().with_extension("sign")).env("FI_PROVIDER", "tcp");
        run(command.env("TUTTI_TRANSPORT", transport)).expect_success();
    }
}

#[test]
fn strangers_are_dropped() {
    let program = program(
        r#"struct sockaddr_in own = listening();
        CHECK_EQ(ntohl(own.sin_addr.s_addr), INADDR_LOOPBACK);
        /* A good greeting from the other rank, and then a proof that is none. */
        unsigned char impostor[64] = "tutti\0\0\1", noise[64], answer[64];
        impostor[8] = !world_rank, impostor[12] = world_rank;
        for (int i = 0; i < 40; i++) {
            int stray = socket(AF_INET, SOCK_STREAM, 0);
            CHECK(!connect(stray, (struct sockaddr *)&own, sizeof own));
            for (int at = 0; at < 64; at++) noise[at] = rand();
            /* Every fourth says too little, and stays. */
            CHECK(write(stray, i % 2 ? impostor : noise, i % 4 == 3 ? i % 32 : 64) > 0);
            if (i % 4 == 3) continue;
            CHECK(recv(stray, answer, sizeof answer, MSG_WAITALL) <= (i % 2 ? 48 : 0));
            close(stray);
            /* Half of them come before the two ranks have met. */
            if (i > 20) meet();
        }
        MPI_Allreduce(&world_rank, &number, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(number, 1);"#,
    );
    run(program.on(2).envs(OVER_TCP)).expect_success();
}

/// Runs two ranks in a network namespace of their own, whose one interface they can take down.
fn apart(body: &str, silence_seconds: &str) -> Outcome {
    let program = program(body);
    let job = program.on(2);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    command.arg(job.get_program()).args(job.get_args());
    run(command.envs(OVER_TCP).env("TUTTI_SILENCE_SECONDS", silence_seconds))
}

#[test]
fn a_cut_link_ends_the_job_with_the_hosts_name() {
    let outcome = apart(
        r#"meet();
        if (world_rank == 0) usleep(200000), CHECK(!system("ip link set lo down")), pause();
        receive_from(0);"#,
        "3",
    );
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    expect_failure(&outcome, 1, &format!("on {}: its host has not answered for 3 s", host.trim()));
}

#[test]
fn a_pause_and_a_rank_that_does_not_read_end_nothing() {
    let outcome = apart(
        r#"meet();
        if (world_rank == 0) {
            CHECK(!system("ip link set lo down"));
            send_to(1);
            CHECK(!system("sleep 1; ip link set lo up"));
            /* More than the sockets hold. */
            static char block[8000];
            for (int i = 0; i < 3000; i++) MPI_Send(block, sizeof block, MPI_CHAR, 1, 1, MPI_COMM_WORLD);
        } else {
            receive_from(0);
            sleep(8);
            static char block[8000];
            for (int i = 0; i < 3000; i++) MPI_Recv(block, sizeof block, MPI_CHAR, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }"#,
        "5",
    );
    outcome.expect_success();
}

#[test]
fn a_network_that_was_asked_for_must_be_there() {
    let outcome = run(program("").on(2).env("TUTTI_TRANSPORT", "ofi").env("FI_PROVIDER", "none"));
    expect_failure(
        &outcome,
        outcome.status.code().filter(|&code| code != 0).unwrap_or(1),
        "the network cannot be set up on",
    );
}
