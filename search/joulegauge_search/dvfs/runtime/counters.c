/* Each thread's instructions, cache misses and cycles, through perf_event_open(2). */
#include <linux/perf_event.h>

#include "runtime.h"
#include "system.h"

enum { EVENTS = 3 };

static struct group {
    int count, files[EVENTS];
    uint64_t ids[EVENTS];
} groups[MAX_THREADS];

/* The program may have closed a file of ours and been given its number for one of its own. */
static bool still_ours(const struct group *group, int event) {
    uint64_t id = 0;
    return !sys(ioctl, group->files[event], PERF_EVENT_IOC_ID, &id) && id == group->ids[event];
}

void counters_close(struct thread *thread) {
    struct group *group = &groups[thread - policy.threads];
    for (; group->count; group->count--)
        if (still_ours(group, group->count - 1)) sys(close, group->files[group->count - 1]);
}

void counters_open(struct thread *thread) {
    static struct perf_event_attr event = {
        .size = sizeof event,
        .read_format = PERF_FORMAT_GROUP,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    struct group *group = &groups[thread - policy.threads];
    for (int at = 0; at < EVENTS && shared->events[at][0] != NONE; at++) {
        event.type = (uint32_t)shared->events[at][0];
        event.config = (uint64_t)shared->events[at][1];
        int leader = at ? group->files[0] : -1;
        long file = sys(perf_event_open, &event, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
        if (file >= 0) file = set_aside((int)file, (int)shared->first_file);
        if (file < 0) {
            counters_close(thread);
            return;
        }
        group->files[group->count++] = (int)file;
        sys(ioctl, file, PERF_EVENT_IOC_ID, &group->ids[at]);
    }
    shared->counted |= group->count == EVENTS;
}

void counters_read(struct thread *thread, struct reading *reading) {
    const struct group *group = &groups[thread - policy.threads];
    int64_t counts[1 + EVENTS] = {0};
    if (!group->count || !still_ours(group, 0)) return;
    if (sys(read, group->files[0], counts, sizeof counts) != sizeof counts) return;
    reading->instructions = (double)counts[1];
    reading->misses = (double)counts[2];
    reading->cycles = (double)counts[3];
}
