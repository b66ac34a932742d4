"""PlatformIO's build script for the system's AVR tools."""

from SCons.Script import AlwaysBuild, Default, DefaultEnvironment

env = DefaultEnvironment()
target = ["-mmcu=$BOARD_MCU", "-Os", "-flto"]
env.Replace(AR="avr-gcc-ar", RANLIB="avr-gcc-ranlib", AS="avr-as", CC="avr-gcc", CXX="avr-g++")
env.Replace(PROGNAME="firmware", PROGSUFFIX=".elf", SIZETOOL="avr-size")
env.Append(
    ASPPFLAGS=["-mmcu=$BOARD_MCU", "-x", "assembler-with-cpp"],
    CCFLAGS=[*target, "-ffunction-sections", "-fdata-sections"],
    CFLAGS=["-std=gnu11"],
    CXXFLAGS=["-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"],
    CPPDEFINES=[("F_CPU", "$BOARD_F_CPU")],
    LINKFLAGS=[*target, "-Wl,--gc-sections"],
    LIBS=["m"],
)
image = env.Command(
    "$BUILD_DIR/${PROGNAME}.hex",
    env.BuildProgram(),
    "avr-objcopy -O ihex -R .eeprom $SOURCE $TARGET",
)
upload = "avrdude -p $BOARD_MCU -c arduino -b $UPLOAD_SPEED -D -P $UPLOAD_PORT -U flash:w:$SOURCE:i"
AlwaysBuild(env.Alias("upload", image, upload))
Default(image)
