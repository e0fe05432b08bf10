/* Loaded by Deno's kernel: see deno_interrupt.mjs. After SIGINT, a thread calls into JavaScript at a steady beat. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

enum { BEAT_US = 20000, MAX_BEATS = 150 };

int interrupts_watch(void (*beat)(void));
bool interrupts_take(void);
void interrupts_end_beats(void);

/* A signal handler has no other way to its state. */
static void (*on_beat)(void);
static struct sigaction denos_action;
static sem_t signalled;
static atomic_bool untaken;
static atomic_int beats_left;

static void on_signal(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    untaken = true;
    beats_left = MAX_BEATS;
    sem_post(&signalled);
    errno = saved_errno;
    denos_action.sa_sigaction(number, info, context);
}

static void *keep_beat(void *unused)
{
    while (sem_wait(&signalled) == 0 || errno == EINTR) {
        while (atomic_fetch_sub(&beats_left, 1) > 0) {
            on_beat();
            usleep(BEAT_US);
        }
    }
    return unused;
}

/* Deno must already handle SIGINT, and goes on hearing it. `beat` returns once the event loop has run it. */
int interrupts_watch(void (*beat)(void))
{
    on_beat = beat;
    pthread_t thread;
    const struct sigaction action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART };
    if (sigaction(SIGINT, NULL, &denos_action) < 0 || !(denos_action.sa_flags & SA_SIGINFO) ||
        sem_init(&signalled, 0, 0) < 0 || pthread_create(&thread, NULL, keep_beat, NULL) != 0)
        return -1;
    return sigaction(SIGINT, &action, NULL);
}

/* Whether SIGINT has come since the last call. */
bool interrupts_take(void)
{
    return atomic_exchange(&untaken, false);
}

void interrupts_end_beats(void)
{
    beats_left = 0;
}
