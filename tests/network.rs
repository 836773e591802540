//! What the network promises besides delivering: it is there only when needed, needs no attention, and survives strangers
//! and pauses. `programs.rs` runs the MPI programs over it.

use std::process::Command;
use tutti_tests::{Outcome, Program, expect_failure, prefix, run};

const HELPERS: &str = r#"
#define _GNU_SOURCE
#include "check.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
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

/* Not those that the process has inherited. */
int connections(void) {
    int count = 0;
    for (int fd = 3; fd < 100; fd++) {
        struct sockaddr_in peer;
        if (fcntl(fd, F_GETFD) != FD_CLOEXEC) continue;
        count += !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) && peer.sin_family != AF_UNIX;
    }
    return count;
}
"#;

const MANY_ENDPOINTS: (&str, &str) = ("TUTTI_ENDPOINTS", "16");
const OVER_TCP: [(&str, &str); 1] = [("TUTTI_TRANSPORT", "tcp")];
const OVER_OFI: [(&str, &str); 2] = [("TUTTI_TRANSPORT", "ofi"), ("FI_PROVIDER", "tcp")];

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
fn an_endpoint_has_its_own_connections_from_its_first_message_on() {
    let program = program(
        r#"MPI_Comm comms[3];
        for (int i = 0; i < 3; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        for (int used = 0; used <= 3; used++) {
            MPI_Comm comm = used ? comms[used - 1] : MPI_COMM_WORLD;
            if (world_rank == 0) MPI_Ssend(NULL, 0, MPI_INT, 1, 0, comm);
            else MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
            /* Where both ranks have called, one of the calls may have yet to be dropped. */
            while (world_rank == 0 && connections() != 1 + used * atoi(getenv("MORE"))) usleep(1000);
        }"#,
    );
    run(program.on(2).envs(OVER_TCP).env("MORE", "0")).expect_success();
    run(program.on(2).envs(OVER_TCP).envs([MANY_ENDPOINTS]).env("MORE", "1")).expect_success();
}

#[test]
fn messages_may_come_before_their_endpoint_is_open_and_count_in_a_deadlock() {
    let program = program(
        r#"static char out[50000] = "early", in[sizeof out];
        MPI_Comm comm;
        MPI_Request requests[3];
        /* Rank 0 draws the context, so it need not wait for rank 1. */
        if (world_rank == 1) receive_from(0);
        if (world_rank == 1 && getenv("NEVER")) MPI_Recv(NULL, 0, MPI_INT, 0, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Comm_idup(MPI_COMM_WORLD, &comm, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        if (world_rank == 0) {
            MPI_Isend(out, 1, MPI_CHAR, 1, 0, comm, requests);
            MPI_Isend(out, sizeof out, MPI_CHAR, 1, 1, comm, requests + 1);
            MPI_Isend(&number, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, requests + 2);
            MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        } else {
            MPI_Recv(in, sizeof in, MPI_CHAR, 0, 1, comm, MPI_STATUS_IGNORE);
            CHECK(!strcmp(in, out));
        }
        MPI_Recv(NULL, 0, MPI_INT, !world_rank, 77, comm, MPI_STATUS_IGNORE);"#,
    );
    for transport in [&OVER_TCP[..], &OVER_OFI] {
        for opening in ["LATE", "NEVER"] {
            let outcome =
                run(program.on(2).envs(transport.iter().copied()).envs([MANY_ENDPOINTS, (opening, "1")]));
            let is_proved =
                outcome.stderr.contains("deadlock: ") && outcome.stderr.matches(", tag 77").count() == 2;
            assert!(!outcome.status.success() && is_proved, "{outcome}");
        }
    }
}

#[test]
fn strangers_are_dropped() {
    let program = program(
        r#"struct sockaddr_in own = listening();
        CHECK_EQ(ntohl(own.sin_addr.s_addr), INADDR_LOOPBACK);
        /* A good greeting from the other rank, and then a proof that is none. */
        unsigned char impostor[64] = "tutti\0\4", noise[64], answer[64];
        /* The ranks' ids on the network follow from the job's random number, which is in the head of its segment. */
        unsigned long long random = 0;
        for (int fd = 0; fd < 100; fd++) {
            char head[80];
            if (pread(fd, head, sizeof head, 0) == sizeof head && !memcmp(head, "Tutti ", 6)) memcpy(&random, head + 72, 8);
        }
        unsigned first = random % ((1u << 31) - (1 << 24)), ids[2] = {first + !world_rank, first + world_rank};
        memcpy(impostor + 8, ids, sizeof ids);
        int answered = 0;
        for (int i = 0; i < 40; i++) {
            int stray = socket(AF_INET, SOCK_STREAM, 0);
            CHECK(!connect(stray, (struct sockaddr *)&own, sizeof own));
            for (int at = 0; at < 64; at++) noise[at] = rand();
            /* Every fourth says too little, and stays. */
            CHECK(write(stray, i % 2 ? impostor : noise, i % 4 == 3 ? i % 32 : 64) > 0);
            if (i % 4 == 3) continue;
            long length = recv(stray, answer, sizeof answer, MSG_WAITALL);
            CHECK(length <= (i % 2 ? 48 : 0));
            answered += length > 0;
            close(stray);
            /* Half of them come before the two ranks have met. */
            if (i > 20) meet();
        }
        CHECK(answered);
        MPI_Allreduce(&world_rank, &number, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK_EQ(number, 1);"#,
    );
    run(program.on(2).envs(OVER_TCP)).expect_success();
}

/// Runs two ranks in a network namespace of their own, whose one interface they can take down.
fn apart(body: &str, transport: &[(&str, &str)], silence_seconds: &str) -> Outcome {
    let program = program(body);
    let job = program.on(2);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    command.arg(job.get_program()).args(job.get_args());
    run(command.envs(transport.iter().copied()).env("TUTTI_SILENCE_SECONDS", silence_seconds))
}

#[test]
fn a_cut_link_ends_the_job_with_the_hosts_name() {
    let outcome = apart(
        r#"meet();
        if (world_rank == 0) usleep(200000), CHECK(!system("ip link set lo down")), pause();
        receive_from(0);"#,
        &OVER_TCP,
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
        &OVER_TCP,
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

#[test]
fn a_cut_fabric_ends_the_job_before_and_after_the_first_message() {
    for before in ["", "meet();"] {
        let body = format!(
            r#"{before}
            if (world_rank == 0) usleep(500000), CHECK(!system("ip link set lo down")), send_to(1), pause();
            receive_from(0);"#
        );
        expect_failure(&apart(&body, &OVER_OFI, "2"), 1, "cannot reach rank");
    }
}

#[test]
fn a_rank_that_computes_or_is_stopped_is_no_cut_fabric() {
    let program = program(
        r#"static char block[30000];
        if (world_rank == 0) {
            for (int round = 0; round < 2; round++) {
                MPI_Send(block, sizeof block, MPI_CHAR, 1, 1, MPI_COMM_WORLD);
                receive_from(1);
            }
        } else {
            sleep(5);
            MPI_Recv(block, sizeof block, MPI_CHAR, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            send_to(0);
            CHECK(!system("kill -STOP $PPID; sleep 5; kill -CONT $PPID"));
            MPI_Recv(block, sizeof block, MPI_CHAR, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            send_to(0);
        }"#,
    );
    run(program.on(2).envs(OVER_OFI).env("TUTTI_SILENCE_SECONDS", "3")).expect_success();
}

#[test]
fn what_a_rank_has_sent_arrives_after_it_has_exited() {
    let program = Program::from_c(&format!(
        r#"{HELPERS}
        int main(void) {{
            static int row[8000];
            MPI_Session session;
            MPI_Group group;
            MPI_Comm comm;
            MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
            MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
            MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
            /* Unlike the original, a duplicate may have an endpoint other than the primary one. */
            MPI_Comm_dup(comm, &comm);
            MPI_Comm_rank(comm, &world_rank);
            MPI_Barrier(comm);
            if (world_rank == 0) sleep(1);
            /* Rank 1 sends frames, and rank 2 bulk data. Input that a sender leaves unread resets its connection. */
            for (int from = 1; from < 3; from++) {{
                int length = from == 1 ? 1000 : 8000;
                if (world_rank == 0) MPI_Send(row, 1, MPI_INT, from, 1, comm);
                for (int i = 0; i < 200000 / length; i++) {{
                    row[0] = row[length - 1] = world_rank ? i : -1;
                    if (world_rank == from) MPI_Send(row, length, MPI_INT, 0, 0, comm);
                    if (world_rank != 0) continue;
                    MPI_Recv(row, length, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
                    CHECK(row[0] == i && row[length - 1] == i);
                }}
            }}
            return MPI_Session_finalize(&session);
        }}"#
    ));
    for transport in [&OVER_TCP[..], &OVER_OFI, &[OVER_OFI[0], ("FI_PROVIDER", "sockets")]] {
        run(program.on(3).envs(transport.iter().copied())).expect_success();
    }
    for transport in [&OVER_TCP[..], &OVER_OFI] {
        run(program.on(3).envs(transport.iter().copied()).envs([MANY_ENDPOINTS])).expect_success();
    }
}

#[test]
fn a_fabric_has_tags_for_any_number_of_bulk_transfers_of_any_length() {
    let program = program(
        r#"enum { LONG = 300 << 20, SHORT = 9000 };
        char *bytes = calloc(LONG, 1);
        for (int i = 0; i <= 70000; i++) {
            int length = i ? SHORT : LONG, *last = (int *)(bytes + length) - 1;
            *last = world_rank ? -1 : i;
            if (world_rank == 0) MPI_Send(bytes, length, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
            else MPI_Recv(bytes, length, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(*last, i);
        }"#,
    );
    run(program.on(2).envs(OVER_OFI)).expect_success();
}

#[test]
fn a_long_message_that_goes_at_once_is_still_matched_like_any_other() {
    let program = program(
        r#"enum { COUNT = 40000, RUN = 8 };
        enum { LATE, CANCELLED, TRUNCATED, WITH_GAPS, FATES };
        static int data[2 * COUNT];
        int flag;
        MPI_Request request;
        MPI_Status status;
        MPI_Datatype gaps;
        MPI_Type_vector(COUNT, 1, 2, MPI_INT, &gaps);
        MPI_Type_commit(&gaps);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        /* Each fate follows a run of receives that were posted in time. */
        for (int round = 0; round < FATES * (RUN + 1); round++) {
            int fate = round % (RUN + 1) == RUN ? round / (RUN + 1) : FATES;
            int count = fate == TRUNCATED ? COUNT / 2 : COUNT, step = fate == WITH_GAPS ? 2 : 1;
            for (int i = 0; i < 2 * COUNT; i++) data[i] = world_rank ? -1 : round + i;
            if (world_rank == 0) {
                receive_from(1);
                MPI_Isend(data, COUNT, MPI_INT, 1, 1, MPI_COMM_WORLD, &request);
                if (fate == CANCELLED) MPI_Cancel(&request);
                if (fate == LATE) {
                    receive_from(1);
                    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
                    CHECK(!flag);
                    send_to(1);
                }
                MPI_Wait(&request, &status);
                MPI_Test_cancelled(&status, &flag);
                CHECK_EQ(flag, fate == CANCELLED);
                send_to(1);
                continue;
            }
            if (fate == LATE) {
                send_to(0);
                MPI_Probe(0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                send_to(0);
                receive_from(0);
            }
            if (fate == WITH_GAPS) MPI_Irecv(data, 1, gaps, 0, 1, MPI_COMM_WORLD, &request);
            else if (fate != CANCELLED) MPI_Irecv(data, count, MPI_INT, 0, 1, MPI_COMM_WORLD, &request);
            if (fate != LATE) send_to(0);
            receive_from(0);
            if (fate == CANCELLED) {
                MPI_Iprobe(0, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
                CHECK(!flag);
                continue;
            }
            MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &flag);
            CHECK_EQ(flag, fate == TRUNCATED ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
            for (int i = 0; i < 2 * COUNT; i++) CHECK_EQ(data[i], i % step || i / step >= count ? -1 : round + i / step);
        }
        MPI_Type_free(&gaps);"#,
    );
    for transport in [&OVER_TCP[..], &OVER_OFI, &[OVER_OFI[0], ("FI_PROVIDER", "tcp;ofi_rxm")]] {
        run(program.on(2).envs(transport.iter().copied())).expect_success();
    }
}

#[test]
fn info_and_doctor_name_the_provider_or_say_why_there_is_none() {
    for subcommand in ["info", "doctor"] {
        let said = |interfaces| {
            let mut command = Command::new(prefix().join("bin/tutti"));
            run(command.arg(subcommand).envs(OVER_OFI).env("TUTTI_INTERFACES", interfaces)).stdout
        };
        assert!(said("lo").contains("libfabric's tcp"));
        assert!(
            said("nowhere").contains("TUTTI_INTERFACES is nowhere, which names none of libfabric's domains")
        );
    }
}
