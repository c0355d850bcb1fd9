# The same host through pkg-config:  PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make
LLVM := $(shell llvm-config-22 --prefix)

CFLAGS += $(shell pkg-config --cflags qopt) -isystem $(LLVM)/include
LDLIBS += $(shell pkg-config --libs qopt) -L$(LLVM)/lib -Wl,-rpath,$(LLVM)/lib \
          -lMLIRCAPIIR -lMLIR -lLLVM -lstdc++

host: host.c
