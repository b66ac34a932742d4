/* Chooses a region's frequency, and keeps the account that enforces the slowdown bound.
 *
 * The program earns credit as it runs. A slowed entry may start only if the credit would cover it
 * even if it turned out to be purely CPU-bound. That exposure is exchanged for the measured loss
 * when a later entry at full speed, a control, shows how long the slowed ones would have taken.
 */
#include "policy.h"

#define MIN_INTENSITY 0.2   /* Below this a region is CPU-bound. */
#define PROBE_SPEED 0.75
#define PROBE_SHARE 0.004   /* Of the run time, for trials in a program that has gained nothing. */
#define MAX_PROBES 12
#define MAX_BLOCK 96
#define MIN_SCATTER 0.005
#define MIN_PRICE 1.5       /* The share of energy that a share of time must buy. */
#define RESERVE 0.3         /* The price is this over the share of the credit that is unspent. */
#define BOUND_USED 0.97     /* The rest is for dormant hooks and for starting up. */

static double root(double x) { return __builtin_sqrt(x); }
static double size(double x) { return __builtin_fabs(x); }

static double uniform(void) {
    policy.random = policy.random * 6364136223846793005u + 1442695040888963407u;
    return (double)(int64_t)(policy.random >> 11) / (1ll << 53);
}

/* Equation 4, with the counter ratios of equations 5 and 6. */
double rule_beta(const struct settings *settings, double memory, double concurrency) {
    double slack = settings->k1 * memory - settings->k2 * concurrency;
    return 1 - settings->max_slowdown * settings->k0 * slack;
}

int step_at_least(const struct settings *settings, double beta) {
    int step = 0;
    while (step + 1 < settings->steps && settings->speed[step + 1] >= beta) step++;
    return step;
}

/* How much longer purely CPU-bound code takes at a step. */
static double stretch(int step) { return 1 / policy.settings.speed[step] - 1; }

static double lag_loss_s(int step) {
    return policy.settings.lag_s * (1 - policy.settings.speed[step]);
}

static double worst_loss_s(int step, double slow_s) {
    double transitions_s = 2 * policy.settings.transition_s + lag_loss_s(step);
    return slow_s * (1 - policy.settings.speed[step]) + transitions_s;
}

static double earned_s(double now_s) {
    double bound = BOUND_USED * policy.settings.max_slowdown;
    return (now_s - policy.start_s) * bound / (1 + bound);
}

static double credit_s(double now_s) {
    return earned_s(now_s) - policy.totals->charged_s - policy.totals->hooks_s;
}

static double work_of(const struct reading *used) { return most(used->instructions, 1); }
static double scatter_of(const struct region *region) { return most(region->scatter, MIN_SCATTER); }

/* For normal noise, the mean distance between two samples is 1.128 standard deviations. */
static void note_difference(struct region *region, double a, double b) {
    double difference = 2 * size(a - b) / (a + b) / 1.128;
    region->scatter += (difference - region->scatter) / least(++region->differences, 32);
}

void pace_observe(struct region *region, const struct reading *used) {
    double cost = used->time_s / work_of(used);
    if (region->samples > 1) note_difference(region, cost, region->cost); /* The first is cold. */
    region->cost = cost;
    region->sum.time_s += used->time_s;
    region->sum.instructions += used->instructions;
    region->sum.misses += used->misses;
    region->sum.cycles += used->cycles;
}

enum state pace_first_verdict(struct region *region) {
    const struct settings *settings = &policy.settings;
    struct summary *summary = region->summary;
    for (int step = 0; step < MAX_STEPS; step++) region->evidence[step] = summary->slowdown[step] = 0;
    region->probes = region->surprises = 0;
    region->blocks = 0;
    region->usual_cost = region->cost;
    region->usual_misses = region->sum.misses / work_of(&region->sum);
    summary->misses_per_instruction = region->usual_misses;
    summary->rule_step = NONE;
    summary->intensity = NONE;
    if (!settings->k0 || !region->sum.instructions || !region->sum.cycles) return ON_TRIAL;
    double concurrency = region->sum.instructions / region->sum.cycles;
    summary->intensity = least(settings->k1 * region->usual_misses, 1);
    summary->rule_step = step_at_least(settings, rule_beta(settings, region->usual_misses, concurrency));
    return summary->rule_step || summary->intensity >= MIN_INTENSITY ? SCALED : CPU_BOUND;
}

/* The least slowdown that the evidence allows, so that every promising step gets tried. Time is
 * convex in the clock period (Figure 4), and grows no faster than it does for CPU-bound code. */
static double hoped_slowdown(const struct region *region, int step) {
    double hope = 0;
    for (int known = 1; known < policy.settings.steps; known++) {
        if (!region->evidence[known]) continue;
        double doubt = scatter_of(region) / root(region->evidence[known]);
        double low = region->summary->slowdown[known] - doubt / 2;
        if (known == step) return most(low, 0);
        hope = most(hope, known < step ? low - doubt : low - (stretch(known) - stretch(step)));
    }
    return hope;
}

/* Time is cheap while there is credit to spare, and dear as it runs out. */
static int best_step(const struct region *region, double now_s) {
    double unspent = credit_s(now_s) / earned_s(now_s);
    if (!(unspent > 0)) return 0;
    double price = most(MIN_PRICE, RESERVE / unspent), best_gain = 0;
    int best = 0;
    for (int step = 1; step < policy.settings.steps; step++) {
        double slowdown = hoped_slowdown(region, step);
        double gain = 1 - policy.settings.power[step] * (1 + slowdown) - price * slowdown;
        if (gain > best_gain) best = step, best_gain = gain;
    }
    return best;
}

static double entry_exposure_s(const struct region *region, int step) {
    double slowdown = stretch(step);
    if (region->evidence[step]) slowdown = least(slowdown, region->summary->slowdown[step] + 0.25);
    return worst_loss_s(step, region->summary->mean_s * (1 + slowdown));
}

static void plan_block(struct region *region, double now_s, double free_s) {
    struct block *block = &region->block;
    if (region->summary->state == ON_TRIAL) {
        double allowed_s = PROBE_SHARE * (now_s - policy.start_s) + 0.05 * policy.scaled_s;
        block->step = step_at_least(&policy.settings, PROBE_SPEED);
        if (!block->step) block->step = 1;
        /* Chance keeps the controls from falling in step with a rhythm of the program's. */
        if (policy.probing_s > allowed_s || uniform() < 0.25) block->step = 0;
        block->limit = 1;
        return;
    }
    bool by_rule = !region->blocks && region->summary->rule_step > 0;
    block->step = by_rule ? region->summary->rule_step : best_step(region, now_s);
    while (block->step && entry_exposure_s(region, block->step) > free_s) block->step--;
    double trust = 1 + region->evidence[block->step];
    block->limit = 1 + (int)(least(2 * trust * trust, MAX_BLOCK) * (0.5 + uniform() / 2));
}

void pace_enter(struct region *region, struct thread *thread, double now_s) {
    struct block *block = &region->block;
    double free_s = credit_s(now_s) - policy.exposure_s;
    if (!block->step) plan_block(region, now_s, free_s);
    thread->step = 0;
    if (!block->step) return;
    double needed_s = entry_exposure_s(region, block->step);
    if (block->entries >= block->limit || needed_s > free_s) return;
    thread->step = block->step;
    thread->reserved_s = least(free_s, 3 * needed_s);
    policy.exposure_s += thread->reserved_s;
    thread->lease_s = (thread->reserved_s - worst_loss_s(block->step, 0)) /
                      (1 - policy.settings.speed[block->step]);
}

static void charge(struct region *region, double charged_s, double lost_s) {
    policy.totals->charged_s += charged_s;
    region->summary->lost_s += lost_s;
    if (region->summary->state == ON_TRIAL) policy.probing_s += lost_s;
}

static void close_block(struct region *region, double charged_s, double lost_s) {
    charge(region, charged_s, lost_s);
    policy.exposure_s -= region->block.exposure_s;
    region->block = (struct block){0};
}

void pace_forget(struct region *region) {
    close_block(region, region->block.worst_s, region->block.worst_s);
}

static bool differs(const struct region *region, double cost, double expected) {
    return size(cost - expected) > most(0.1, 5 * scatter_of(region)) * least(cost, expected);
}

static void learn(struct region *region, int step, double slowdown) {
    struct summary *summary = region->summary;
    bool changed = region->evidence[step] && differs(region, 1 + slowdown, 1 + summary->slowdown[step]);
    summary->changes += changed;
    for (int other = 1; other < policy.settings.steps; other++)
        region->evidence[other] *= changed ? 0 : 0.995;
    region->evidence[step] += 1;
    summary->slowdown[step] += (slowdown - summary->slowdown[step]) / least(region->evidence[step], 32);
    if (summary->rule_step == NONE && summary->state == ON_TRIAL)
        summary->intensity = clamp(1 - summary->slowdown[step] / stretch(step), 0, 1);
}

/* Settles a block between the control before it and the one that has just ended. */
static void settle(struct region *region, double cost) {
    const struct block *block = &region->block;
    bool shifted = differs(region, cost, region->cost);
    double full_s = block->work * (shifted ? least(cost, region->cost) : (cost + region->cost) / 2);
    double lost_s = block->time_s - full_s + block->entries * lag_loss_s(block->step);
    /* Over n blocks these margins add up to three standard errors of the total. */
    double margin_s = 1.5 * scatter_of(region) * block->time_s / root(++region->blocks);
    if (!shifted) learn(region, block->step, lost_s / full_s);
    close_block(region, clamp(lost_s + margin_s, 0, block->worst_s), least(lost_s, block->worst_s));
}

static enum state trial_verdict(struct region *region, int step) {
    double error = 1.2 * scatter_of(region) / root(region->evidence[step]) / stretch(step);
    double intensity = region->summary->intensity;
    bool last = ++region->probes >= MAX_PROBES;
    if (intensity >= 0 && intensity + error < MIN_INTENSITY) return CPU_BOUND;
    if (region->probes >= 2 && error < (last ? 0.25 : 0.08))
        return intensity < MIN_INTENSITY ? CPU_BOUND : SCALED;
    return last ? IRREGULAR : ON_TRIAL;
}

static bool misses_changed(const struct region *region, const struct reading *used) {
    double misses = used->misses / work_of(used);
    return size(misses - region->usual_misses) > 0.25 * region->usual_misses + 1e-4;
}

static enum state end_control(struct region *region, const struct reading *used) {
    struct summary *summary = region->summary;
    double cost = used->time_s / work_of(used);
    int step = region->block.entries ? region->block.step : 0;
    if (step) settle(region, cost);
    else region->block.step = 0;
    bool unusual = differs(region, cost, region->usual_cost) || misses_changed(region, used);
    if (!unusual || summary->state == ON_TRIAL) note_difference(region, cost, region->cost);
    if (!unusual) region->usual_cost += (cost - region->usual_cost) / 4;
    region->surprises = unusual ? region->surprises + 1 : 0;
    region->cost = cost;
    summary->mean_s += (used->time_s - summary->mean_s) / 8;
    if (region->surprises >= 3 || summary->mean_s < LONG_RUNNING_S * 0.8) {
        summary->changes++;
        return WATCHED;
    }
    return step && summary->state == ON_TRIAL ? trial_verdict(region, step) : summary->state;
}

static void end_slowed(struct region *region, int step, const struct reading *used) {
    struct block *block = &region->block;
    double cost = used->time_s / work_of(used), worst_s = worst_loss_s(step, used->time_s);
    double expected = block->entries ? block->time_s / block->work : cost;
    if (step != block->step || differs(region, cost, expected)) {
        charge(region, worst_s, worst_s / 2);
        block->limit = 0;
        return;
    }
    if (block->entries++) note_difference(region, cost, block->last_cost);
    double exposure_s = worst_s, known = region->summary->slowdown[step];
    bool usual = region->evidence[step] && !differs(region, cost, region->cost * (1 + known));
    if (region->evidence[step] && !usual) block->limit = 0;
    /* Counters vouch for an entry at once: it did the usual kind of work at the usual rate. */
    if (usual && used->instructions && !misses_changed(region, used)) {
        double lost_s = used->time_s - used->instructions * region->cost + lag_loss_s(step);
        exposure_s = clamp(lost_s + 2 * scatter_of(region) * used->time_s, 0, worst_s);
    }
    block->last_cost = cost;
    block->time_s += used->time_s;
    block->work += work_of(used);
    block->worst_s += worst_s;
    block->exposure_s += exposure_s;
    policy.exposure_s += exposure_s;
}

enum state pace_leave(struct region *region, struct thread *thread, const struct reading *used) {
    struct summary *summary = region->summary;
    int step = thread->slowed ? thread->step : 0;
    if (thread->step) policy.exposure_s -= thread->reserved_s;
    summary->denied += thread->step && !step;
    double slow_s = thread->cut_s && step ? thread->cut_s - thread->since_s : used->time_s;
    summary->time_s[step] += slow_s;
    if (step && summary->state == SCALED) policy.scaled_s += slow_s;
    if (step) summary->step = step;
    if (!thread->cut_s && !step) return end_control(region, used);
    if (!thread->cut_s) {
        end_slowed(region, step, used);
    } else if (step) {
        charge(region, worst_loss_s(step, slow_s), worst_loss_s(step, slow_s) / 2);
        summary->time_s[0] += most(used->time_s - slow_s, 0);
        region->block.limit = 0;
    }
    return summary->state;
}
