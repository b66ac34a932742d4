// Towns and the roads between them.
#pragma once
#include <vector>

struct Road {
    int to;
    int length;
};

struct Network {
    std::vector<std::vector<Road>> roads;  // Those that leave each town.

    // A ring of towns with random short cuts.
    static Network random(int towns, unsigned seed);

    // Throws unless every road has a twin that leads back.
    void check() const;
};
