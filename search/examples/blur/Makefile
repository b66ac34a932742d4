CFLAGS ?= -O2
LDLIBS = -lm

blur: blur.c
