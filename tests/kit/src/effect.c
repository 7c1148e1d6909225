/* effect SOCKET do|ask WORD: sends one line, and exits with the digit that comes back. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char digit;
    if (argc != 4)
        return 2;
    strncpy(address.sun_path, argv[1], sizeof address.sun_path - 1);
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address) ||
        dprintf(server, "%s %s\n", argv[2], argv[3]) < 0 || read(server, &digit, 1) != 1) {
        perror(argv[1]);
        return 2;
    }
    printf("%s %s: %c\n", argv[2], argv[3], digit);
    return digit - '0';
}
