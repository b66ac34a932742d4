// Keeps values in every kind of place that a hook could disturb, and prints them.
#include <immintrin.h>

#include <cerrno>
#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <thread>
#include <vector>

#define APART __attribute__((noinline))

// A leaf, so its array lives in the red zone.
static APART long red_zone(int n) {
    volatile long kept[12];
    for (int i = 0; i < 12; i++) kept[i] = i * n;
    long sum = 0;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < 12; j++) sum += kept[j] ^ i;
    return sum;
}

__attribute__((target("avx2"))) static APART double wide(int n) {
    __m256d a = _mm256_set_pd(1, 2, 3, 4), b = _mm256_set_pd(0.5, 0.25, 0.125, 0.75);
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < i % 5; j++) a = a * b + b;
        b = b + _mm256_set1_pd(1e-9);
    }
    return a[0] + a[1] + a[2] + a[3];
}

static APART long double extended(long double x, int n) {
    for (int i = 0; i < n; i++) x = x / 3 + i;
    return x;
}

static APART int interpret(const std::vector<int> &code) {
    int value = 0;
    for (int op : code) switch (op) {
        case 0: value += 3; break;
        case 1: for (int i = 0; i < value % 7; i++) value ^= i * 5; break;
        case 2: value *= 7, value %= 1001; break;
        case 3: if (value == 500) return -1; break;
        case 4: value -= value / 3; break;
        case 5: value += 11; break;
    }
    return value;
}

static APART long slow_thrower(int round) {
    long sum = red_zone(400000);
    if (round % 2) throw std::runtime_error("odd");
    return sum;
}

int main(int count, char **words) {
    int rounds = count > 1 ? atoi(words[1]) : 40;
    std::map<int, long> results;
    std::fesetround(FE_UPWARD);
    for (int round = 0; round < rounds; round++) {
        std::vector<int> code;
        for (int i = 0; i < 200; i++) code.push_back((i * i + round) % 6);
        errno = 1000 + round;
        std::feclearexcept(FE_ALL_EXCEPT);
        long plain = red_zone(round) + interpret(code);
        printf("%ld %d %d ", plain, errno, std::fetestexcept(FE_ALL_EXCEPT));
        printf("%La %a\n", extended(round, 50), __builtin_cpu_supports("avx2") ? wide(99) : 0.0);
        try {
            results[round] = slow_thrower(round);
        } catch (const std::exception &error) {
            puts(error.what());
        }
    }
    long sums[3] = {};
    std::vector<std::thread> threads;
    for (long &sum : sums)
        threads.emplace_back([&sum, rounds] {
            for (int round = 0; round < rounds / 4; round++) sum += red_zone(300000 + round);
        });
    for (auto &thread : threads) thread.join();
    for (auto [round, sum] : results) printf("%d %ld %ld\n", round, sum, sums[round % 3]);
    return 3;
}
