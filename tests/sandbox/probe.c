/* Tries one action, prints "ok" or the error, and exits 0 or 1. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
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

static int allocate(const char *mebibytes) {
    size_t size = (size_t)atoi(mebibytes) << 20;
    volatile char *memory = malloc(size);
    for (size_t at = 0; memory && at < size; at += 4096) memory[at] = 1;
    return memory ? 0 : -1;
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

static int attempt(const char *action, const char *with) {
    if (!strcmp(action, "tcp")) return tcp(with);
    if (!strcmp(action, "unix")) return local(with);
    if (!strcmp(action, "fifo")) return open(with, O_WRONLY | O_NONBLOCK);
    if (!strcmp(action, "whiteout")) return mknod(with, S_IFCHR | 0600, 0);
    if (!strcmp(action, "userns")) return unshare(CLONE_NEWUSER);
    if (!strcmp(action, "ptrace")) return ptrace(PTRACE_TRACEME, 0, 0, 0);
    if (!strcmp(action, "allocate")) return allocate(with);
    if (!strcmp(action, "children")) return children(with);
    if (!strcmp(action, "nest")) return nest(with);
    abort();
}

int main(int count, char **words) {
    int result = attempt(words[1], count > 2 ? words[2] : "");
    puts(result < 0 ? strerror(errno) : "ok");
    return result < 0;
}
