/* System calls without the C library, which could change errno or the upper vector registers. */
#pragma once
#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>

static inline long call6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

#define CALL(number, a, b, c, d, e, f, ...) \
    call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define sys(name, ...) CALL(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline double clock_s(clockid_t clock) {
    struct timespec now = {0, 0};
    sys(clock_gettime, clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double monotonic_s(void) { return clock_s(CLOCK_MONOTONIC); }

/* Moves a file out of the way of the numbers that the program would have been given. */
static inline int set_aside(int file, int lowest) {
    long moved = sys(fcntl, file, F_DUPFD_CLOEXEC, lowest);
    sys(close, file);
    return (int)moved;
}
