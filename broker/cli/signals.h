/* signals.h: SIGINT, SIGTERM and SIGHUP as a readable descriptor, so that a command can tidy up before it ends.
 * Process-wide. A signal that the parent had set to be ignored, as nohup does, stays ignored. */
#pragma once

/* Starts catching. Returns a borrowed, non-blocking descriptor that is readable until signals_take, or -1. */
int signals_catch(void);
/* Acts as if the signal had been caught. */
void signals_note(int number);
/* The next signal that was caught, or 0. */
int signals_take(void);
