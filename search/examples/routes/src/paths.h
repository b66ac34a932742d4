// Shortest distances.
#pragma once
#include "network.h"

std::vector<int> distances_from(const Network &network, int start);
