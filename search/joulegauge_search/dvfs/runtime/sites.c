/* Turns hooks on and off, by turning NOPs into jumps and redirecting conditional jumps. */
#include <sys/mman.h>

#include "runtime.h"
#include "system.h"

#define SITE_MASK 0xffffffffffull
#define NOP 0x0000441f0full
#define JUMP 0xe9

extern const struct record __start_joulegauge_sites[], __stop_joulegauge_sites[];
#define RECORDS __start_joulegauge_sites

static int32_t *first_of_region, *next_of_region; /* One more than a record's index, or 0. */
static bool *wanted;
static uint64_t *dormant; /* Each record's site, as it was built. */

static uintptr_t target(const int32_t *field) { return (uintptr_t)field + (uintptr_t)(long)*field; }

void *allocate(unsigned long bytes) {
    long at = sys(mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return at < 0 ? 0 : (void *)at;
}

/* A site never crosses a cache line, so one store shows other threads all of it or none. */
static void patch(const struct record *record, bool armed) {
    uintptr_t site = target(&record->site), word = site % 64 > 56 ? site - site % 8 : site;
    uint64_t distance = (uint32_t)(target(&record->stub) - site - 5);
    uint64_t code = dormant[record - RECORDS], old;
    if (armed) code = (code == NOP ? JUMP : code & 0xff) | distance << 8;
    unsigned shift = 8 * (unsigned)(site - word);
    __builtin_memcpy(&old, (void *)word, 8);
    uint64_t new = (old & ~(SITE_MASK << shift)) | code << shift;
    if (new != old) __asm__ volatile("movq %1, (%0)" : : "r"(word), "r"(new) : "memory");
}

const struct record *sites_next(const struct record *record) {
    const struct record *next = record + 1;
    if (next == __stop_joulegauge_sites) return 0;
    return target(&next->site) == target(&record->site) ? next : 0;
}

void sites_disarm(const struct record *record) { patch(record, false); }

void sites_arm(int region, bool armed) {
    wanted[region] = armed;
    for (int32_t at = first_of_region[region]; at; at = next_of_region[at - 1]) {
        const struct record *record = &RECORDS[at - 1], *other = record;
        while (other > RECORDS && sites_next(other - 1)) other--;
        while (other && !wanted[other->region]) other = sites_next(other);
        patch(record, other != 0);
    }
}

enum status sites_open(int regions) {
    long count = __stop_joulegauge_sites - RECORDS;
    dormant = allocate(5ul * (unsigned)regions + 12ul * (unsigned long)count);
    if (!dormant) return NO_MEMORY;
    first_of_region = (int32_t *)(dormant + count);
    next_of_region = first_of_region + regions;
    wanted = (bool *)(next_of_region + count);
    uintptr_t low = UINTPTR_MAX, high = 0;
    for (int32_t at = 0; at < count; at++) {
        uintptr_t site = target(&RECORDS[at].site);
        __builtin_memcpy(&dormant[at], (void *)site, 5);
        low = site < low ? site : low;
        high = site > high ? site : high;
        next_of_region[at] = first_of_region[RECORDS[at].region];
        first_of_region[RECORDS[at].region] = at + 1;
    }
    low -= low % 4096;
    long failed = sys(mprotect, low, high + 5 - low, PROT_READ | PROT_WRITE | PROT_EXEC);
    return failed ? TEXT_PROTECTED : RUNNING;
}
