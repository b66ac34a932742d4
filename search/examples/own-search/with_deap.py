"""DEAP's simple GA on a program's assembly: python with_deap.py DIR [GENERATIONS]"""

import multiprocessing
import random
import sys

from deap import algorithms, base, creator, tools

from joulegauge_search import open_project

creator.create("Joules", base.Fitness, weights=(-1.0,))
creator.create("Individual", list, fitness=creator.Joules)
project = open_project(sys.argv[1], seed=1)


def evaluate(individual):
    score = project.evaluate(individual)
    return (score.joules if score.ok and score.error == 0 else float("inf"),)


def mutate(individual):
    return (creator.Individual(project.mutate(individual)),)


def mate(one, other):
    return tuple(map(creator.Individual, project.crossover(one, other)))


random.seed(1)
toolbox = base.Toolbox()
toolbox.register("evaluate", evaluate)
toolbox.register("mutate", mutate)
toolbox.register("mate", mate)
toolbox.register("select", tools.selTournament, tournsize=3)
population = [creator.Individual(project.mutate() if n else ()) for n in range(30)]
best = tools.HallOfFame(1)
generations = int(sys.argv[2]) if len(sys.argv) > 2 else 20
with multiprocessing.get_context("fork").Pool(2) as pool:
    toolbox.register("map", pool.map)
    algorithms.eaSimple(population, toolbox, 0.5, 0.5, generations, halloffame=best, verbose=False)

# One lucky run may have won, so measure again, and try the workloads that the GA never saw.
before, after = project.evaluate(runs=5), project.evaluate(best[0], runs=5)
print(*project.describe(best[0]), sep="\n")
print(f"original: {before.joules:.4f} J, best: {after.joules or 0:.4f} J ({before.kind})")
print(f"validation: {project.validate(best[0]).status}")
