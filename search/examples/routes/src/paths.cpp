#include "paths.h"

#include <climits>
#include <queue>

std::vector<int> distances_from(const Network &network, int start) {
    network.check();  // On every query, though the network never changes.
    std::vector<int> distances(network.roads.size(), INT_MAX);
    std::priority_queue<std::pair<int, int>> nearest;
    distances[start] = 0;
    nearest.push({0, start});
    while (!nearest.empty()) {
        auto [negated, town] = nearest.top();
        nearest.pop();
        if (-negated > distances[town])
            continue;
        for (const Road &road : network.roads[town])
            if (int through = road.length - negated; through < distances[road.to]) {
                distances[road.to] = through;
                nearest.push({-through, road.to});
            }
    }
    return distances;
}
