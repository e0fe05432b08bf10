#include "broker/cli/signals.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <signal.h>

/* A signal handler can reach nothing but a global. */
static int caught[2] = { -1, -1 };

void signals_note(int number)
{
    int saved = errno;
    unsigned char byte = (unsigned char)number;
    ssize_t written = write(caught[1], &byte, 1);
    (void)written;
    errno = saved;
}

int signals_catch(void)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
    if (caught[0] >= 0 || pipe2(caught, O_CLOEXEC | O_NONBLOCK) < 0)
        return caught[0];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &(struct sigaction){ .sa_handler = signals_note, .sa_flags = SA_RESTART }, NULL);
    }
    return caught[0];
}

int signals_take(void)
{
    unsigned char byte = 0;
    return read(caught[0], &byte, 1) == 1 ? byte : 0;
}
