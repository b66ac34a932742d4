#include "network.h"

#include <algorithm>
#include <random>
#include <stdexcept>

Network Network::random(int towns, unsigned seed) {
    if (towns < 2)
        throw std::invalid_argument("a network needs two towns");
    std::mt19937 next(seed);
    Network network;
    network.roads.resize(towns);
    for (int from = 0; from < towns; from++)
        for (int road = 0; road < 5; road++) {
            int to = road ? next() % towns : (from + 1) % towns;
            int length = 1 + next() % 100;
            network.roads[from].push_back({to, length});
            network.roads[to].push_back({from, length});
        }
    return network;
}

void Network::check() const {
    for (int from = 0; from < int(roads.size()); from++)
        for (const Road &road : roads[from]) {
            auto twin = [&](const Road &back) { return back.to == from && back.length == road.length; };
            if (std::none_of(roads[road.to].begin(), roads[road.to].end(), twin))
                throw std::logic_error("a road has no way back");
        }
}
