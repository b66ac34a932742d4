CFLAGS ?= -O2
LDLIBS = -lm

heat: heat.c
