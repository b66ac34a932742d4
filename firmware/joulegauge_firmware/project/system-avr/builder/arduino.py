"""Builds the system's Arduino core as a library."""

from SCons.Script import DefaultEnvironment

CORE = "/usr/share/arduino/hardware/arduino/avr"

env = DefaultEnvironment()
env.Append(
    # avr-gcc 5's <float.h> lacks DECIMAL_DIG in C++, and the core's String uses it.
    CPPDEFINES=["ARDUINO_ARCH_AVR", ("ARDUINO", 10807), ("DECIMAL_DIG", "__DECIMAL_DIG__")],
    CPPPATH=[f"{CORE}/cores/arduino", f"{CORE}/variants/standard"],
)
env.Prepend(LIBS=[env.BuildLibrary("$BUILD_DIR/arduino", f"{CORE}/cores/arduino")])
