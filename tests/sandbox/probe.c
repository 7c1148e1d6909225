/* Tries one action, prints "ok" or the error, and exits 0 or 1. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static int tcp(const char *port) {
    struct sockaddr_in to = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
    return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to);
}

/* A name that starts with @ is abstract. */
static int local(const char *name) {
    struct sockaddr_un to = {AF_UNIX, {0}};
    strncpy(to.sun_path, name, sizeof to.sun_path - 1);
    if (*name == '@') to.sun_path[0] = 0;
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + strlen(name);
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&to, length);
}

/* Prints a number that no other network namespace has had since the boot. */
static int network(void) {
    unsigned long long cookie;
    socklen_t size = sizeof cookie;
    if (getsockopt(socket(AF_UNIX, SOCK_STREAM, 0), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size)) return -1;
    return printf("%llu ", cookie);
}

static int allocate(const char *mebibytes) {
    size_t size = (size_t)atoi(mebibytes) << 20;
    volatile char *memory = malloc(size);
    for (size_t at = 0; memory && at < size; at += 4096) memory[at] = 1;
    return memory ? 0 : -1;
}

/* Runs a program, and holds memory until that has ended. */
static int hold(const char *mebibytes, char **program) {
    pid_t child;
    int status;
    if (allocate(mebibytes) || posix_spawn(&child, *program, 0, 0, program, environ)) return -1;
    return waitpid(child, &status, 0) < 0 || status ? -1 : 0;
}

static int children(const char *count) {
    for (int left = atoi(count); left > 0; left--) {
        pid_t child = fork();
        if (child < 0) return -1;
        if (child == 0) _exit(pause());
    }
    return 0;
}

static int nest(const char *depth) {
    for (int left = atoi(depth); left > 0; left--)
        if (mkdir("d", 0700) || chdir("d")) return -1;
    return 0;
}

/* Runs a program as a container would: with a filter that refuses new user namespaces. */
static int container(char **program) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_NEWUSER, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return -1;
    return execv(*program, program);
}

static int attempt(char **words) {
    const char *action = words[0], *with = words[1];
    if (!strcmp(action, "container")) return container(words + 1);
    if (!strcmp(action, "tcp")) return tcp(with);
    if (!strcmp(action, "unix")) return local(with);
    if (!strcmp(action, "network")) return network();
    if (!strcmp(action, "fifo")) return open(with, O_WRONLY | O_NONBLOCK);
    if (!strcmp(action, "userns")) return unshare(CLONE_NEWUSER);
    if (!strcmp(action, "ptrace")) return ptrace(PTRACE_TRACEME, 0, 0, 0);
    if (!strcmp(action, "allocate")) return allocate(with);
    if (!strcmp(action, "hold")) return hold(with, words + 2);
    if (!strcmp(action, "children")) return children(with);
    if (!strcmp(action, "nest")) return nest(with);
    abort();
}

int main(int count, char **words) {
    int result = count > 1 ? attempt(words + 1) : -1;
    puts(result < 0 ? strerror(errno) : "ok");
    return result < 0;
}
