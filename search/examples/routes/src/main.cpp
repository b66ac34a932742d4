// How far some towns are from all the others: routes TOWNS QUERIES SEED
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <string>

#include "paths.h"

int main(int argc, char **argv) try {
    if (argc != 4)
        throw std::invalid_argument("usage: routes TOWNS QUERIES SEED");
    int towns = std::stoi(argv[1]), queries = std::stoi(argv[2]);
    Network network = Network::random(towns, std::stoul(argv[3]));
    for (int query = 0; query < queries; query++) {
        std::vector<int> distances = distances_from(network, query % towns);
        long total = std::accumulate(distances.begin(), distances.end(), 0L);
        int farthest = *std::max_element(distances.begin(), distances.end());
        std::printf("town %d: %ld in all, %d at most\n", query % towns, total, farthest);
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "routes: %s\n", error.what());
    return 2;
}
